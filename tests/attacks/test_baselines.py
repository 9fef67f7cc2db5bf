"""The baselines find more than nothing."""

import pytest
import torch

import bench
from tests.attacks.helpers import scores
from tests.conftest import trial


def test_baselines_beat_doing_nothing():
    victim = trial("mlp")
    mean = bench.attack(victim, "mean-image").candidates
    torch.testing.assert_close(mean[0], victim.victim.model[0].mean)
    floor = scores(victim, "mean-image")["ssim_mean"]
    for attack in ("weight-rows", "model-inversion"):
        assert scores(victim, attack)["ssim_mean"] > floor + 0.15


@pytest.mark.slow
def test_model_inversion_finds_some_points_of_the_circle():
    victim = bench.train("circle", {"name": "mlp", "width": 300}, 20, seed=1)
    assert scores(victim, "model-inversion")["recovered"] >= 3
