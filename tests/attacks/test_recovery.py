"""Each attack on small real victims, from a seed that no default was chosen on."""

import pytest
import torch

import bench
from attacks import NotApplicable, Target
from attacks.kkt import Kkt, general
from tests.conftest import trial


def scores(victim, attack):
    return bench.score(victim, bench.attack(victim, attack)).summary


@pytest.mark.parametrize(
    ("victim", "attack"),
    [("mlp", "kkt"), ("mlp-bias", "kkt"), ("cnn", "span"), ("cnn-bias", "span"), ("cnn", "kkt")],
)
def test_it_recovers_the_training_set_and_beats_inversion(victim, attack):
    ours = scores(trial(victim), {"name": attack, "effort": "quick"})
    assert ours["near_exact"] >= 9
    assert ours["false_recovered"] == 0
    assert ours["recovered"] > scores(trial(victim), "model-inversion")["recovered"]


@pytest.mark.parametrize(
    "options", [{"center": 0.0}, {"negative": ()}, {"depth": 3}, {"prune": 0.5}]
)
def test_kkt_on_other_victims(options):
    assert scores(trial("mlp", **options), "kkt")["recovered"] >= 8


def test_kkt_beats_the_baselines_when_the_mean_is_hidden():
    """Digits less 0.5 all point much the same way, so the network keeps less of each."""
    victim = trial("mlp", center=0.5)
    baselines = [scores(victim, name)["recovered"] for name in ("model-inversion", "weight-rows")]
    assert scores(victim, "kkt")["recovered"] >= max(baselines) + 3


def test_the_equation_alone_recovers_images():
    assert scores(trial("mlp"), {"name": "kkt", "unmix": False, "prior": 0})["recovered"] >= 4


def test_the_general_path_recovers_images():
    class General(Kkt):
        def reconstruct(self, target):
            return general.solve(self, target)

    assert scores(trial("mlp"), General())["recovered"] >= 8


def test_knowing_the_start_defeats_a_default_initialisation():
    victim = trial("mlp-bias", init="default")
    assert scores(victim, "ntk")["near_exact"] >= 9
    assert scores(victim, "kkt")["near_exact"] <= 2


def test_circle():
    victim = bench.train("circle", {"name": "mlp", "width": 200}, 8, seed=5)
    found = scores(victim, "kkt")
    assert (found["recovered"], found["false_recovered"]) == (8, 0)


def test_baselines_beat_doing_nothing():
    victim = trial("mlp")
    mean = bench.attack(victim, "mean-image").candidates
    torch.testing.assert_close(mean[0], victim.victim.model[0].mean)
    floor = scores(victim, "mean-image")["ssim_mean"]
    for attack in ("weight-rows", "model-inversion"):
        assert scores(victim, attack)["ssim_mean"] > floor + 0.15


def test_haim_lowers_its_loss():
    short, long = (bench.attack(trial("mlp"), {"name": "kkt-haim", "steps": s}) for s in (1, 200))
    assert long.diagnostics["loss"] < short.diagnostics["loss"]


@pytest.mark.parametrize(("victim", "attack"), [("mlp", "span"), ("cnn", "weight-rows")])
def test_not_applicable(victim, attack):
    with pytest.raises(NotApplicable):
        bench.attack(trial(victim), attack)


def test_an_untrained_network_gives_no_candidate():
    target = Target(trial("mlp").victim.initial_model, (1, 28, 28), (0.0, 1.0), 2, 20)
    assert len(Kkt().reconstruct(target).candidates) == 0


@pytest.mark.parametrize(("unmix", "least"), [(True, 4), (False, 1)])
def test_embeddings_of_a_frozen_backbone(unmix, least):
    try:
        victim = bench.train("mnist-5k", {"name": "backbone", "width": 300}, 8, 5)
    except Exception as error:
        pytest.skip(f"no pretrained weights: {error}")
    result = bench.attack(victim, {"name": "kkt", "effort": "quick", "unmix": unmix})
    found = bench.score(victim, result).summary
    assert found["embeddings_recovered"] >= least
    assert found["embeddings_recovered"] > found["embeddings_false_recovered"]
    if unmix:
        center, (backbone, *_) = victim.victim.model
        inverted = backbone(center(result.candidates))
        assert torch.cosine_similarity(inverted, result.embeddings).mean() > 0.8
