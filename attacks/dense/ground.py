"""Ink on a plain ground (background), as in digits and scans.

A mixture or noise lifts the ground to a speckled grey. The pixels that are dark in nearly every
candidate measure that lift and that speckle in each one, so both can be taken out.
"""

import torch
from torch import Tensor

from attacks.priors.edges import edges, log_energy
from attacks.priors.prior import Prior

GROUND_SHARE = 0.3  # of the pixels, which must be ground in the candidates' mean
BRIGHTEST_GROUND = 0.25
MOST_GROUND_SPREAD = 0.04
SPECKLE_DEVIATIONS = 2.0  # above the ground, which still count as ground
FULL_BRIGHTNESS = 1.0  # where the brightest pixels are put
MOST_GAIN = 1.5  # that is applied to put them there
LEAST_PLAIN_SHARE = 0.08  # of the pixels must have the median column
SAME_COLUMN = 0.1  # to within this share of a typical column's norm
EDGES_WEIGHT = 0.85  # this and the next four weigh the terms of `Ink`
INK_WEIGHT = 0.12
BOX_WEIGHT = 12.0
GREY_WEIGHT = 0.3
FAINT_WEIGHT = 2.0
EDGE_ENERGY = (0.0015, 0.28)  # the floor and contrast of `log_energy`, for edges
INK_ENERGY = (0.02, 0.85)  # and for pixels
LEAST_INK = 0.064  # an image with a lower mean square is faint


def blackened(images: Tensor, weights: Tensor) -> Tensor:
    """The images (m, C, H, W) with their ground at 0, or unchanged if they share no dark ground."""
    flat = images.flatten(1)
    mean = weights @ flat / weights.sum().clamp(min=1e-30)
    darkest, level = mean.quantile(mean.new_tensor([GROUND_SHARE / 10, GROUND_SHARE]))
    if not (level < BRIGHTEST_GROUND and level - darkest < MOST_GROUND_SPREAD):
        return images
    ground = flat[:, mean <= level]
    black = ground.mean(1, keepdim=True) + SPECKLE_DEVIATIONS * ground.std(1, keepdim=True)
    lifted = (flat - black).clamp(min=0)
    gain = FULL_BRIGHTNESS / lifted.quantile(0.98, dim=1, keepdim=True).clamp(
        min=FULL_BRIGHTNESS / MOST_GAIN
    )
    return torch.clamp(lifted * gain, max=1).view_as(images)


def ground_column(change: Tensor) -> Tensor | None:
    """The column of the change that many pixels share, or None if there is none.

    Pixels that were the same in every image have the same column.
    """
    common = change.median(1).values
    strays = (change - common[:, None]).norm(dim=0)
    shared = strays <= SAME_COLUMN * change.norm(dim=0).median()
    return change[:, shared].mean(1) if shared.float().mean() > LEAST_PLAIN_SHARE else None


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
            EDGES_WEIGHT * log_energy(edges(images), *EDGE_ENERGY)
            + INK_WEIGHT * log_energy(flat[:, None], *INK_ENERGY)
            + BOX_WEIGHT * (flat - inside).square().mean(1)
            + GREY_WEIGHT * greyness(inside)
            + FAINT_WEIGHT * faintness(flat)
        )
