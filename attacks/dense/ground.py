"""Ink on a plain ground, as in digits and scans.

A mixture or noise lifts the ground to a speckled grey. The pixels that are dark in nearly every
candidate measure that lift and that speckle in each one, so both can be taken out.
"""

import torch
from torch import Tensor

from attacks.priors.edges import edges, log_energy
from attacks.priors.prior import Prior

GROUND_SHARE = 0.3  # of the pixels must be ground in the candidates' mean
DARK, EVEN = 0.25, 0.04  # and that ground this dark, and this even
SPECKLE = 2.0  # deviations above the ground that still count as ground
FULL, MOST_GAIN = 1.0, 1.5  # where the brightest pixels are put, if that gain is enough
PLAIN, SAME = 0.08, 0.1  # so many pixels must have the median column, to within this share of it
EDGES, INK, BOX, GREY, FAINT = 0.85, 0.12, 12.0, 0.3, 2.0  # the weights of the five terms of `Ink`
EDGE_ENERGY, INK_ENERGY = (0.0015, 0.28), (0.02, 0.85)  # the floor and contrast of `log_energy`
LEAST_INK = 0.064  # an image with a lower mean square is faint


def blackened(images: Tensor, weights: Tensor) -> Tensor:
    """The images (m, C, H, W) with their ground at 0, or unchanged if they share no dark ground."""
    flat = images.flatten(1)
    mean = weights @ flat / weights.sum().clamp(min=1e-30)
    darkest, level = mean.quantile(mean.new_tensor([GROUND_SHARE / 10, GROUND_SHARE]))
    if not (level < DARK and level - darkest < EVEN):
        return images
    ground = flat[:, mean <= level]
    black = ground.mean(1, keepdim=True) + SPECKLE * ground.std(1, keepdim=True)
    lifted = (flat - black).clamp(min=0)
    gain = FULL / lifted.quantile(0.98, dim=1, keepdim=True).clamp(min=FULL / MOST_GAIN)
    return torch.clamp(lifted * gain, max=1).view_as(images)


def ground_column(change: Tensor) -> Tensor | None:
    """The column that many pixels share, since they were the same in every image."""
    common = change.median(1).values
    strays = (change - common[:, None]).norm(dim=0)
    shared = strays <= SAME * change.norm(dim=0).median()
    return change[:, shared].mean(1) if shared.float().mean() > PLAIN else None


def greyness(flat: Tensor) -> Tensor:
    """The share of each image's ink that is neither black nor white."""
    return (flat * (1 - flat)).sum(1) / (flat.sum(1) + 1)


def faintness(flat: Tensor) -> Tensor:
    """How far each image falls short of the least ink, squared."""
    return (1 - flat.square().mean(1) / LEAST_INK).relu().square()


class Ink(Prior):
    """Low for a few sharp strokes at full brightness, on a ground that is exactly black."""

    def __call__(self, images: Tensor) -> Tensor:
        flat = images.flatten(1)
        inside = flat.clamp(0, 1)
        return (
            EDGES * log_energy(edges(images), *EDGE_ENERGY)
            + INK * log_energy(flat[:, None], *INK_ENERGY)
            + BOX * (flat - inside).square().mean(1)
            + GREY * greyness(inside)
            + FAINT * faintness(flat)
        )
