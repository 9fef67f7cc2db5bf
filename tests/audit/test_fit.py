"""What the audit makes of a model that does not fit its labels, or has none."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bench
from tests.audit.conftest import fitted, network
from tests.conftest import digits

IMAGES, LABELS = digits()
RANDOM = np.random.default_rng(0).integers(0, 10, 900)


@pytest.fixture
def audit(tmp_path):
    def call(model, labels=LABELS, **options):
        """Of a model whose training files are the first 300 digits."""
        for name, rows in {"train": slice(300), "control": slice(300, 900)}.items():
            np.savez(tmp_path / f"{name}.npz", images=IMAGES[rows], labels=labels[rows])
            options[f"{name}_data"] = tmp_path / f"{name}.npz"
        options = {"attacks": ["none"], "augment": ["none"], "mean": 0.13, **options}
        return bench.audit_model(model, "1x28x28", quiet=True, **options).result

    return call


def codes(result):
    return {remark.code for remark in result.remarks if remark.blocks_pass}


def test_an_underfitted_model_is_scored_by_its_labels_and_leaks(audit):
    model = fitted(network(10), IMAGES[:300], RANDOM[:300], steps=15)
    result = audit(model, RANDOM, initial=network(10))
    assert result.accuracy < 0.25 and result.verdict == "leaks"
    assert "underfitted" in codes(result)
    said = " ".join(result.reasons + result.assumptions)
    assert "misread" not in said and "predicts" not in said


def test_a_model_that_is_sure_and_wrong_was_misread(audit):
    upside_down = fitted(network(10), IMAGES[:300].transpose(0, 2, 1), LABELS[:300], steps=150)
    result = audit(upside_down)
    assert "misfit" in codes(result) and "underfitted" not in codes(result)
    assert result.checks["reading"].status == "not-tested"


class Normalising(nn.Module):
    def forward(self, x):
        return F.normalize(x)


@pytest.mark.parametrize(
    ("layers", "labels"),
    [
        ([nn.Conv2d(1, 48, 14, 14), nn.AdaptiveAvgPool2d(1), nn.Flatten()], np.zeros(900)),
        ([nn.Flatten(), nn.Linear(784, 48), Normalising()], np.zeros(900)),
        ([nn.Flatten(), nn.Linear(784, 48)], LABELS),
    ],
)
def test_an_embedding_is_no_classes(audit, layers, labels):
    torch.manual_seed(0)
    result = audit(nn.Sequential(*layers), labels)
    assert (result.task, result.accuracy, result.verdict) == ("embedding", None, "inconclusive")
    assert "gives-embeddings" in codes(result) and "48 classes" not in " ".join(result.assumptions)


def test_a_head_with_spare_outputs_is_no_embedding(audit):
    names = np.array(list("abcdefghij"))[LABELS]
    result = audit(fitted(network(64), IMAGES[:300], LABELS[:300], steps=100), names)
    assert result.task == "classification" and result.accuracy > 0.8
