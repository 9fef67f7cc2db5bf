"""The Python API gives the same results whatever mode its caller is in, and leaves that alone."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import bench
from tests.conftest import TINY, digits

MODES = [torch.inference_mode, torch.no_grad, partial(torch.autocast, "cpu")]
KKT = {"name": "kkt", "steps": 3}


def network():
    torch.manual_seed(0)
    layers = nn.Linear(784, 24), nn.ReLU(), nn.BatchNorm1d(24), nn.Linear(24, 2)
    return nn.Sequential(nn.Flatten(), *layers)


def state():
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return generators, modes, torch.is_autocast_enabled("cpu")


def audited(folder):
    model, start = network(), network().state_dict()
    model[1].weight.data += 1e-3 * torch.randn(24, 784)
    files = {"train_data": folder / "train.npz", "control_data": folder / "unseen.npz"}
    before = state()
    result = bench.audit_model(
        model, "1x28x28", initial=start, attacks=["model-inversion"], candidates=2, **files
    )
    assert state() == before and result.summary["finished"], result.reasons
    assert "initial" in result.summary["exposure_method"]
    return result.candidates.tolist(), result.summary["exposure_auc"]


def scored(data_file):
    before = state()
    trial = bench.train(data_file, TINY, 4)
    summary = bench.score(trial, bench.attack(trial, KKT)).summary
    assert state() == before
    return summary["ssim_mean"], summary["exposure_auc"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    np.savez(folder / "train.npz", images=digits()[0][:10])
    np.savez(folder / "unseen.npz", images=digits()[0][10:40])
    return folder


@pytest.fixture(scope="module")
def plain(folder, data_file):
    return audited(folder), scored(data_file)


@pytest.mark.parametrize("mode", MODES, ids=["inference_mode", "no_grad", "autocast"])
def test_in_the_callers_mode(mode, plain, folder, data_file):
    with mode():
        assert (audited(folder), scored(data_file)) == plain


@pytest.mark.slow
def test_a_stored_cell_that_was_opened_in_inference_mode(no_report, grid, tmp_path):
    results = bench.run(grid, out=tmp_path, quiet=True)
    with torch.inference_mode():
        cell = results.cell()
        assert cell.target.num_classes == 2
    summary = bench.score(cell, bench.attack(cell, KKT)).summary
    assert summary["exposure_auc"] == cell.row["exposure_auc"]
