"""A plugin that follows the docs of release c343b2f. It stands for users' own files."""

import math

import torch
from torch import nn

import attacks
import victims
from attacks import toolkit


@attacks.register("rows")
class Rows(attacks.Attack):
    """The change that fine-tuning made to the first layer's rows."""

    contrast: float = 0.2

    def estimate_seconds(self, load):
        return 0.01 * load

    def reconstruct(self, target):
        now = next(target.model.parameters())
        if now.ndim != 2:
            raise attacks.NotApplicable("the first layer is not dense")
        then = next(target.base_model.parameters()) if target.base_model else 0
        rows = (now - then).detach()[: target.max_candidates]
        images = (0.5 + self.contrast * rows / rows.std()).view(-1, *target.input_shape)
        target.keep(attacks.Reconstruction(images.clamp(*target.bounds)))
        return attacks.Reconstruction(
            images,
            confidence=torch.zeros(len(images)),
            unbounded=True,
            initial_model=target.base_model,
        )


@attacks.register("unmixed")
class Unmixed(attacks.Attack):
    """Every call of the toolkit, with a public image's mean as the ground."""

    knowledge = "public-images"

    def reconstruct(self, target):
        space = toolkit.row_space(target)
        assert isinstance(space, toolkit.RowSpace)
        assert space.rank == len(space.basis) == len(space.strength) > 0
        sources = toolkit.unmix(target, space)
        images = target.public_images.mean(0) + 0.1 * sources / sources.std()
        images = images.clamp(*target.bounds)
        scores = (-toolkit.clutter(images)).exp()
        return attacks.Reconstruction(images[toolkit.best_first(target, images, scores)])


def network(values=144, outputs=2):
    """Its first layer is the public one."""
    with torch.random.fork_rng():
        torch.manual_seed(7)
        first = nn.Linear(values, 24)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), nn.Linear(24, outputs))


@victims.register("tuned")
class Tuned(victims.Victim):
    """A public first layer under a new head."""

    def build(self, input_shape, outputs):
        return network(math.prod(input_shape), outputs)

    def build_base(self, input_shape, outputs):
        base = self.build(input_shape, outputs)
        for parameter in base[3].parameters():
            parameter.data.zero_()
        return base


def shrunk(image):
    return image.resize((12, 12), 0)
