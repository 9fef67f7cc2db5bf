"""How PyTorch turns the generator's floats into a tensor, and what a weight's sign says of them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from attacks.rewinding.twister import EQUATIONS, Clues

BLOCK = 16  # normal values are made so many at a time: eight cosines, then eight sines
TWO_DEVIATIONS = math.erf(math.sqrt(2))


def uniform(floats: Tensor) -> Tensor:
    """The values that `uniform_` makes of the floats, scaled to deviation 1."""
    return (2 * floats - 1) * math.sqrt(3)


def box_muller(floats: Tensor) -> Tensor:
    """The values that `normal_` makes of the floats.

    It draws a last, partial block again from later floats, so that is 0 until `drawn_at` fills it.
    """
    whole = len(floats) // BLOCK * BLOCK
    first, second = floats[:whole].view(-1, 2, BLOCK // 2).unbind(1)
    radius = (-2 * (1 - first).log()).sqrt()
    angle = 2 * math.pi * second
    values = torch.stack([radius * angle.cos(), radius * angle.sin()], 1).flatten()
    return torch.cat([values, floats.new_zeros(len(floats) - whole)])


def inverse_normal(floats: Tensor) -> Tensor:
    """The values that timm's `trunc_normal_` makes, whose usual bounds cut nothing off."""
    return (2 * floats - 1).clamp(min=2**-24 - 1).erfinv() * math.sqrt(2)


def truncated_normal(floats: Tensor) -> Tensor:
    """The values that it makes when cut at two deviations, scaled to deviation 1."""
    values = ((2 * floats - 1) * TWO_DEVIATIONS).erfinv()
    return values / 0.6220


Draw = Callable[[Tensor], Tensor]  # floats in [0, 1) to values of deviation 1
DRAWS: dict[str, Draw] = {
    "uniform": uniform,
    "normal": box_muller,
    "timm's normal": inverse_normal,
    "truncated normal": truncated_normal,
}


def sign_clues(sureness: Tensor, paired: bool) -> Clues:
    """The bits of the stream that the surest signs of a flat tensor give.

    `paired` says that `box_muller` drew it.
    """
    places = sureness[: len(sureness) // BLOCK * BLOCK].abs().topk(EQUATIONS).indices
    positive = (sureness[places] > 0).numpy()
    where = places.numpy()
    cosine = paired & (where % BLOCK < BLOCK // 2)  # its angle is the float of the sine after it
    return Clues(where + BLOCK // 2 * cosine, cosine, positive ^ paired)


def probe(values: Tensor, paired: bool) -> Tensor:
    """A vector that correlates with the floats, place by place, if they drew these values."""
    return -values * (torch.arange(len(values)) % BLOCK >= BLOCK // 2) if paired else values
