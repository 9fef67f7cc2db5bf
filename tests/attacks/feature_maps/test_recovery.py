"""Attacks on fine-tuned networks, with a tiny base of our own and with a real one."""

import pytest
import torch
from torch import nn

import bench
from tests.attacks.helpers import tiny_base
from tests.conftest import Photos
from victims.architectures.everyday import EverydayVictim


class TinyTuned(EverydayVictim):
    def build(self, input_shape, outputs):
        return nn.Sequential(tiny_base(), nn.Linear(96, outputs))

    def build_base(self, input_shape, outputs):
        base = self.build(input_shape, outputs)
        for parameter in base[1].parameters():
            parameter.data.zero_()
        return base


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["feature-maps", "auto"])
def test_images_come_back_from_a_fine_tuned_network(attack):
    victim = TinyTuned(learning_rate=1e-3, weight_decay=0, epochs=10)
    trial = bench.train(Photos(side=12, classes=4), victim, 4, seed=5)
    result = bench.attack(trial, {"name": attack, "effort": "quick"})
    found = bench.score(trial, result).summary
    assert result.diagnostics["images"] == len(result.labels) == 4
    assert found["recovered"] >= 3 and found["false_recovered"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("tune", ["all", "head", "lora"])
def test_what_each_way_of_tuning_changes(pretrained, tune):
    victim = bench.train(Photos(), {"name": "finetune", "tune": tune, "epochs": 2}, 4).victim
    base, tuned = (dict(each.named_parameters()) for each in (victim.base_model, victim.model))
    assert not base["1.network.fc.weight"].any() and base.keys() == tuned.keys()
    change = (
        tuned["1.network.layer4.0.conv1.weight"] - base["1.network.layer4.0.conv1.weight"]
    ).flatten(1)
    rank = int((torch.linalg.svdvals(change) > 0.01 * change.norm()).sum())
    assert rank in {"head": [0], "lora": range(1, 9), "all": range(9, 513)}[tune]


@pytest.mark.slow
def test_a_pretrained_resnet_with_batch_statistics_gives_its_photographs_back(pretrained):
    victim = {"name": "finetune", "batch_norm": "train", "resize": 64, "epochs": 5}
    trial = bench.train(Photos(side=64, classes=4), victim, 4, seed=5)
    result = bench.attack(trial, {"name": "feature-maps", "steps": 20})
    found = bench.score(trial, result, exposure=False).summary
    assert result.diagnostics["batch statistics"] and result.diagnostics["images"] == 4
    assert found["recovered"] >= 3 and found["false_recovered"] == 0
