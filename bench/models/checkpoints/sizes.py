"""Networks whose tensors depend on the size of the image, as a ViT's position embeddings do."""

import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.models.checkpoints.reading import State

POSITIONS = re.compile(r"pos(ition|itional)?_?embed", re.IGNORECASE)
MOST_SIDES = 6  # that are worth a try
MOST_EXTRA_TOKENS = 8  # a class token, and registers
MOST_ENLARGED = 4
RESAMPLINGS = (
    {"mode": "bicubic", "antialias": True},  # timm's
    {"mode": "bicubic"},  # transformers'
    {"mode": "bicubic", "align_corners": True},  # torchvision's
    {"mode": "bilinear"},
)


def likely_sides(own: State, state: State, side: int) -> list[int]:
    """List sides of the image that might give a model, now built for `side`, the state's shapes."""
    lengths = [
        (ours, theirs)
        for key in own
        if key in state and state[key].ndim == own[key].ndim > 1
        for ours, theirs in zip(own[key].shape, state[key].shape, strict=True)
        if ours != theirs and min(ours, theirs) > 1
    ]
    grids = []  # the patches along a side, now and in the state
    for ours, theirs in dict.fromkeys(lengths):
        grid = math.isqrt(ours)
        extra = ours - grid**2
        if extra <= MOST_EXTRA_TOKENS and theirs > extra:
            other = math.isqrt(theirs - extra)
            grids.append((grid, other))  # a value for each patch
            grids.append(((grid + 1) // 2, (other + 1) // 2))  # for each offset between two
        grids.append((ours, theirs))  # for each row of patches
    sides = (side // ours * theirs for ours, theirs in grids if side % ours == 0)
    return [each for each in dict.fromkeys(sides) if each <= MOST_ENLARGED * side][:MOST_SIDES]


def _resampled(tuned: Tensor, base: Tensor) -> Tensor | None:
    """Bring a square grid of positions to the tuned one's size, in the way that comes nearest."""
    grid = math.isqrt(base.shape[-2])
    extra = base.shape[-2] - grid**2
    side = math.isqrt(max(1, tuned.shape[-2] - extra))
    if (
        tuned.numel() != (side**2 + extra) * base.shape[-1]
        or base.numel() != base.shape[-2:].numel()
    ):
        return None
    tokens, patches = base.float().flatten(0, -2).split([extra, grid**2])
    planes = patches.T.reshape(1, -1, grid, grid)
    grids = (F.interpolate(planes, side, **way)[0].flatten(1).T for way in RESAMPLINGS)  # type: ignore
    options = (torch.cat([tokens, each]).view(tuned.shape) for each in grids)
    return min(options, key=lambda option: float((option - tuned).norm()))


def with_positions_of(own: State, base: State) -> State:
    """Resample the base's position embeddings, as was done to tune it at another size."""

    def positions(state: State) -> list[str]:
        return [key for key in state if POSITIONS.search(key) and state[key].ndim in (2, 3)]

    fitted = dict(base)
    for ours, theirs in zip(positions(own), positions(base), strict=False):
        if own[ours].shape != base[theirs].shape:
            found = _resampled(own[ours], base[theirs])
            fitted[theirs] = base[theirs] if found is None else found
    return fitted
