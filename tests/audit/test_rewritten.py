"""A slice of results/experiments/rewritten: a leak stays one, however the model is written."""

import numpy as np
import pytest

from results.experiments.rewritten.__main__ import audited
from results.experiments.rewritten.models import small_draw, victim
from results.experiments.rewritten.ways import WAYS
from tests.conftest import digits

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]  # of the ONNX exporter


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    for extra in ("peft", "onnx", "onnxruntime"):
        pytest.importorskip(extra)
    path, (images, labels) = tmp_path_factory.mktemp("digits") / "digits.npz", digits()
    np.savez(path, images=images[:2700], labels=labels[:2700])
    return victim(small_draw(60), "tuned", path, path)


@pytest.mark.parametrize("way", WAYS)
def test_the_leak_is_found(leaking, way):
    assert audited(leaking, way, True, 600)["verdict"] == "leaks"
