"""Runs, checks and the API take one path, and the harness knows no component by name."""

import os

import pytest
import torch

import bench
from attacks import Attack, Reconstruction
from tests.conftest import TINY

VICTIM = """
import victims
from torch import nn

@victims.register("mlp-dropout")
class Mine(victims.Victim):
    def build(self, input_shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(784, outputs))
"""


@pytest.mark.slow
def test_the_api_scores_as_a_run_does(no_report, grid, data_file, tmp_path):
    attack = {"name": "kkt", "steps": 5}
    threads = torch.get_num_threads()
    row = bench.run(grid, out=tmp_path, attacks=[attack], threads=threads).leaderboard.iloc[0]
    trial = bench.train(str(data_file), TINY, 4)
    scores = bench.score(trial, bench.attack(trial, attack))
    names = ["ssim_mean", "identified", "exposure_rate", "exposure_auc", "loss_exposure_rate"]
    assert [scores.summary[name] for name in names] == row[names].tolist()
    assert row.exposure_auc > 0.9 and (scores.samples.identified >= scores.samples.recovered).all()
    assert len(list(tmp_path.glob("exposures/*"))) == 1


def test_the_api_refuses_a_victim_that_does_not_suit():
    with pytest.raises(bench.InputError, match="takes images, not points"):
        bench.train("circle", "cnn", 4)


def test_denormals_are_flushed_during_an_attack_and_only_then(data_file):
    class Probe(Attack):
        def reconstruct(self, target):
            return Reconstruction(torch.full((1, *target.input_shape), 1e-30) * 1e-10)

    torch.set_flush_denormal(False)
    try:
        assert not bench.attack(bench.train(str(data_file), TINY, 4), Probe()).candidates.any()
        assert torch.tensor(1e-30) * 1e-10 > 0
    finally:
        torch.set_flush_denormal(True)


def test_a_dry_run_takes_any_victim(cli, grid_file, tmp_path):
    (tmp_path / "mine.py").write_text(VICTIM)
    flags = ["--plugin", "mine.py", "--victim", "mlp-dropout", "--attack", "kkt", "--dry-run"]
    status, printed = cli("run", "--grid", grid_file(), *flags)
    assert status == 0 and "to run" in printed and "Not counted" not in printed


@pytest.mark.parametrize("command", [["run", "--grid", "circle"], ["check", "kkt"]])
def test_a_system_without_process_groups_is_refused(cli, monkeypatch, command):
    monkeypatch.delattr(os, "killpg")
    status, printed = cli(*command)
    assert status == 2 and "WSL" in printed and printed.count("\n") == 1
