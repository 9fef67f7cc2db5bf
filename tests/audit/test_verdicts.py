"""Whole audits: what they find, what they conclude, and how they stop."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from torch import nn

import bench
from bench.audit.checks.untrained import is_untrained
from tests.audit.conftest import QUICK, fitted, network
from tests.conftest import digits, write_plugin

DATA = ["--train-data", "train.npz", "--control-data", "control.npz"]


@pytest.fixture
def audit(cli, tmp_path):
    def call(*flags):
        status, printed = cli(*flags)
        assert status != 2, printed
        return status, json.loads((tmp_path / "out/audit.json").read_text())

    return call


@pytest.mark.slow
def test_a_leak_is_suspected_blind_and_named_given_the_files(audit, files, tmp_path):
    status, blind = audit(*files, "--fail-on", "leaks")
    assert (status, blind["verdict"]) == (0, "suspect")
    unscored = np.load(tmp_path / "out/candidates.npz")["images"]
    status, facts = audit(*files, *DATA, "--fail-on", "leaks", "--fail-on", "suspect")
    assert (status, facts["verdict"], facts["attacks"][0]["status"]) == (3, "leaks", "ok")
    assert [facts[key] for key in ("files", "recovered", "accuracy")] == [8, 8, 1]
    assert facts["weights_sha256"] == hashlib.sha256((tmp_path / "w.pt").read_bytes()).hexdigest()
    assert (unscored == np.load(tmp_path / "out/candidates.npz")["images"]).all()
    for name in ("leaks", "files"):
        table = pd.read_csv(tmp_path / f"out/{name}.csv")
        assert set(table.file) == {f"train.npz[{index}]" for index in range(8)}
    assert table.recovered.all() and table.candidate.max() < 12
    assert pd.read_parquet(tmp_path / "out/scores.parquet").file.is_monotonic_increasing
    assert "gives away its training files" in (tmp_path / "out/report.html").read_text()


def convnet():
    torch.manual_seed(1)
    front = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*front, nn.Linear(16 * 196, 64), nn.ReLU(), nn.Linear(64, 10))


@pytest.mark.slow
def test_a_live_cnn_with_its_initial_weights(files, tmp_path):
    model = fitted(convnet(), digits()[0][:8, None], range(8), 60, 0.01, 0).train()
    paths = {"train_data": tmp_path / "train.npz", "control_data": tmp_path / "control.npz"}
    state = torch.get_rng_state()
    result = bench.audit_model(model, (1, 28, 28), mean=0.13, initial=convnet(), **paths)
    assert result.verdict == "leaks" and result.files.recovered.sum() >= 6
    assert result.files.exposed.all() and "initial" in result.summary["exposure_method"]
    assert model.training and torch.equal(state, torch.get_rng_state())


def test_a_linear_classifier_gives_away_its_rows(audit, files, tmp_path):
    torch.manual_seed(0)
    model = fitted(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), digits()[0][:8], range(8))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    assert audit(*files, *DATA)[1]["recovered"] == 8


@pytest.mark.parametrize("make", [network, convnet])
@pytest.mark.slow
def test_an_untrained_network(make):
    result = bench.audit_model(make(), "1x28x28", quiet=True)
    assert result.verdict == "nothing-found" and result.candidates.shape == (0, 1, 28, 28)


def one_step(model, rate):
    images, labels = digits()
    return fitted(model, images[:8, None], labels[:8], 1, rate, 0)


@pytest.mark.parametrize("trained", ["input", "hidden", "classifier"])
def test_one_step_of_one_layer_is_training(trained):
    model = network(10).requires_grad_(False)
    assert is_untrained(model, None) and is_untrained(model, network(10))
    model.get_submodule(trained).requires_grad_()
    assert not is_untrained(one_step(model, 1e-2), network(10))
    assert not is_untrained(one_step(model, 1), None)


def test_a_library_network_is_untrained_until_it_has_seen_a_batch():
    model = timm.create_model("test_resnet", num_classes=10, in_chans=1)
    assert is_untrained(model, None)
    assert not is_untrained(one_step(model, 0), None)  # only its batch statistics have moved


def test_a_model_that_does_not_fit_its_labels_or_suit_an_attack(audit, files, tmp_path):
    _, unsuited = audit(*files, "--attack", "span")
    assert (unsuited["verdict"], unsuited["attacks"][0]["status"]) == ("inconclusive", "skipped")
    np.savez(tmp_path / "train.npz", images=digits()[0][400:440], labels=np.arange(3, 43) % 10)
    _, facts = audit(*files, *DATA, *QUICK)
    assert facts["verdict"] == "inconclusive" and "--mean" in " ".join(facts["reasons"])


@pytest.mark.parametrize(
    ("ending", "status", "exit_status"),
    [
        pytest.param("time.sleep(1000)", "timeout", 3, marks=pytest.mark.slow),
        ("raise KeyboardInterrupt", "interrupted", 130),
        ("sys.exit(1)", "failed", 3),
    ],
)
def test_what_was_found_so_far_is_kept(audit, files, tmp_path, ending, status, exit_status):
    write_plugin(tmp_path / "p.py", slow=f"target.keep(Reconstruction(noise(target, 5))); {ending}")
    flags = ["--plugin", "p.py", "--attack", "slow", "--fail-on", "inconclusive"]
    code, facts = audit(*files, *flags, "--time-limit", 4 if status == "timeout" else 100)
    assert (code, facts["verdict"]) == (exit_status, "inconclusive")
    assert (facts["attacks"][0]["status"], facts["candidates"]) == (status, 5)
