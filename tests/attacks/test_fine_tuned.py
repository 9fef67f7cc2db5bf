"""Attacks on fine-tuned networks, with a tiny base of our own; and on each common family."""

import contextlib

import pytest
import timm
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import bench
from attacks import NotApplicable
from attacks.interface import REGISTERED
from bench.pipeline import steps
from bench.pipeline.harness import make_target
from tests.conftest import Photos
from victims.architectures.everyday import EverydayVictim


def tiny_base():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        stem = nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 96, 4, 2, 1), nn.ReLU()
        block = BasicBlock(96, 96, norm_layer=lambda _: nn.Identity())
        base = nn.Sequential(*stem, block, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        for layer in base.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        return base


class TinyTuned(EverydayVictim):
    def build(self, input_shape, outputs):
        return nn.Sequential(tiny_base(), nn.Linear(96, outputs))

    def build_base(self, input_shape, outputs):
        base = self.build(input_shape, outputs)
        for parameter in base[1].parameters():
            parameter.data.zero_()
        return base


@pytest.mark.parametrize("attack", ["feature-maps", "auto"])
def test_images_come_back_from_a_fine_tuned_network(attack):
    victim = TinyTuned(learning_rate=1e-3, weight_decay=0, epochs=10)
    trial = bench.train(Photos(side=12, classes=4), victim, 4, seed=5)
    result = bench.attack(trial, {"name": attack, "effort": "quick"})
    found = bench.score(trial, result).summary
    assert result.diagnostics["images"] == len(result.labels) == 4
    assert found["recovered"] >= 3 and found["false_recovered"] == 0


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


@pytest.mark.parametrize(
    "family",
    ["test_resnet", "test_vit", "mobilenetv3_small_050", "test_convnext", "test_efficientnet"],
)
def test_every_attack_answers_or_skips_on_each_family(family):
    model = timm.create_model(
        family, num_classes=3, **({"img_size": 32} if "vit" in family else {})
    )
    start = timm.create_model(
        family, num_classes=3, **({"img_size": 32} if "vit" in family else {})
    )
    answered = set()
    for name, cls in REGISTERED:
        if cls.__module__.startswith("attacks.") and name not in ("rewind", "auto"):
            attack = cls(**({"steps": 2} if "steps" in cls.model_fields else {}))
            known = start if name == "ntk" else None
            base = start if name == "feature-maps" else None
            with contextlib.suppress(NotApplicable):
                steps.attack(attack, make_target(model, (3, 32, 32), 3, (0.0, 1.0), 3, known, base))
                answered.add(name)
    assert {"kkt", "kkt-haim", "ntk", "model-inversion"} <= answered
