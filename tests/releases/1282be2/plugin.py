"""A plugin that follows the docs of release 1282be2. It stands for users' own files."""

import math

import numpy as np
from torch import nn

import bench
import victims
from attacks import Attack, Reconstruction, Target, register

BLOCKS = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)


@register("rows")
class Rows(Attack):
    """The first layer's rows."""

    contrast: float = 0.2

    def reconstruct(self, target: Target) -> Reconstruction:
        rows = next(target.model.parameters()).detach()[: target.max_candidates]
        images = 0.5 + self.contrast * rows / rows.std()
        return Reconstruction(images.clamp(*target.bounds).view(-1, *target.input_shape))


def network(values=144, outputs=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(values, 16), nn.ReLU(), nn.Linear(16, outputs))


@victims.register("sized")
class Sized(victims.Victim):
    """One hidden layer, on images of 12 pixels."""

    def build(self, input_shape, outputs):
        return network(math.prod(input_shape), outputs)

    def input_side(self):
        return 12


@bench.register_dataset("blobs")
class Blobs(bench.Dataset):
    """Random blocks in two classes."""

    def load(self):
        return BLOCKS.repeat(6, 1).repeat(6, 2), np.arange(24) % 2


def unchanged(image):
    return image
