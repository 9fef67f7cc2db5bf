"""A plugin that follows the docs of release f6451ff. It stands for users' own files."""

import math

import numpy as np
import torch
from torch import nn

import attacks
import bench
import victims


@attacks.register("rows")
class Rows(attacks.Attack):
    """The change in the first layer's rows."""

    knowledge = "initial-weights"
    contrast: float = 0.2

    def reconstruct(self, target: attacks.Target) -> attacks.Reconstruction:
        now, then = (next(model.parameters()) for model in (target.model, target.initial_model))
        if now.ndim != 2:
            raise attacks.NotApplicable("the first layer is not dense")
        rows = (now - then).detach()[: target.max_candidates]
        for _ in target.steps(2):
            target.progress(1, 2)
        images = 0.5 + self.contrast * rows / rows.std()
        return attacks.Reconstruction(
            candidates=images.clamp(*target.bounds).view(-1, *target.input_shape),
            labels=torch.arange(len(rows), device=target.device) % target.num_classes,
            multipliers=rows.norm(dim=1),
            diagnostics={"rows": len(rows)},
            embeddings=None,
        )


@victims.register("tanh")
class Tanh(victims.Victim):
    """One hidden layer. The stored run has these options, whose names training took later."""

    max_steps: int = 20
    scale: float = 0.5
    dropout: bool = False
    init: str = "scaled"

    def build(self, input_shape, outputs):
        first = nn.Linear(math.prod(input_shape), 8)
        first.weight.data *= self.scale
        return nn.Sequential(nn.Flatten(), first, nn.Tanh(), nn.Linear(8, outputs))


@bench.register_dataset("blobs")
class Blobs(bench.Dataset):
    """Random blocks in two classes."""

    def load(self):
        coarse = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
        return coarse.repeat(3, 1).repeat(3, 2), np.arange(24) % 2


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 24), nn.ReLU(), nn.Linear(24, 2))
