"""The views of an image that training may have seen. Its gradients are added up over them."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

View = Callable[[Tensor], Tensor]
Augmentation = str | View  # "none", "flip", "crop", or a random function of a batch of pixels
NAMES = ("none", "flip", "crop")
# Central crops, by their share of the area. Each overlaps most random resized crops, and smaller
# ones add more noise than signal. The whole image keeps the score strong if there were no crops.
CROPS = (1.0, 0.75, 0.5)
DRAWS = 8  # of a function of the user's own


def plain(x: Tensor) -> Tensor:
    return x


def flipped(x: Tensor) -> Tensor:
    return x.flip(3)


def cropped(x: Tensor, area: float = CROPS[-1]) -> Tensor:
    height, width = (max(1, round(side * area**0.5)) for side in x.shape[2:])
    top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
    part = x[..., top : top + height, left : left + width]
    return F.interpolate(part, x.shape[2:], mode="bilinear")


def _chained(steps: Sequence[View], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x


def views_of(augment: Sequence[Augmentation]) -> list[View]:
    """Return the views that stand for this augmentation: crops in turn, every other one flipped."""
    own, flips = [each for each in augment if callable(each)], "flip" in augment
    crops: list[View] = [partial(cropped, area=area) for area in CROPS]
    cuts = crops if "crop" in augment else [plain]
    views: list[View] = []
    for turn in range(DRAWS if own else max(len(cuts), 2 if flips else 1)):
        steps = [cuts[turn % len(cuts)]]
        if flips and turn % 2:
            steps.append(flipped)
        views.append(partial(_chained, steps + own))
    return views


def in_turn(views: Sequence[View]) -> View:
    """Return a view that gives each image the next of these, from one batch to the next."""
    turns = itertools.cycle(views)
    return lambda x: torch.cat([next(turns)(image) for image in x.split(1)])
