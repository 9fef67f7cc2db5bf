"""Both factors of a 3×3 convolution's change, ΔW = Σ δ ⊗ patch(h), from a random start.

Each value of h is in nine patches, so the equations outnumber the unknowns long after the row space
is full. Both factors are sparse, and each is a linear solve given the other.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.equation import channel_sizes
from attacks.feature_maps.moments import channel_metric, ridged_inverse
from attacks.numerics.products import products

ADMM_PULL = 0.08  # a stronger one converges sooner, and to worse factors
ADMM_SWEEPS = 6
# Of each round's step, taken again: without it the factors barely leave their start.
OVERSHOOT = 0.8
LIGHT_LOAD = 0.2  # past this load the thresholds rise, or maps soak up each other
THRESHOLD_SLOPE = 2.0  # how fast they rise
FADING_SHARE = 1 / 3  # the last part of a run, over which the thresholds fall
FADED_THRESHOLD = 0.3  # to this share


class Sparsity(NamedTuple):
    """How a factor's small values are set to zero.

    A value's threshold falls where it, its neighbours, or its channel in that map are large.
    """

    threshold: float
    neighbours: float
    channel: float
    signed: bool


MAP_SPARSITY = Sparsity(0.7, 0.2, 0.1, False)
DELTA_SPARSITY = Sparsity(0.6, 0.4, 0.4, True)


class Factors(NamedTuple):
    """The maps and their δ, each (count, height, width, channels).

    A map can be scaled up and its δ down, so neither scale is known.
    """

    maps: Tensor
    deltas: Tensor


def equalised(change: Tensor) -> tuple[Tensor, Tensor]:
    """The change with its rows and channels more alike, and the factor that undoes that in maps."""
    rows = change.flatten(1).norm(dim=1)
    change = change / (rows + rows.mean())[:, None, None, None]
    sizes = channel_sizes(change)
    return change / sizes / (change / sizes).std(), sizes


def _planes(maps: Tensor) -> Tensor:
    """Maps (n, H, W, C) as (n, C, H, W)."""
    return maps.permute(0, 3, 1, 2)


def _lengths(maps: Tensor) -> Tensor:
    """Each map's norm, (n, 1, 1, 1)."""
    return torch.linalg.vector_norm(maps, dim=(1, 2, 3), keepdim=True).clamp(min=1e-20)


def patch_products(left: Tensor, right: Tensor) -> Tensor:
    """The inner products of all 3×3 patches: those of single places, summed along diagonals."""
    gram = products(left.flatten(0, 2), right.flatten(0, 2)).view(left.shape[:3] * 2)
    for axis in (1, 2):
        single, gram, size = gram, gram.clone(), gram.shape[axis] - 1
        for to, of in ((0, 1), (1, 0)):
            part = single.narrow(axis, of, size).narrow(axis + 3, of, size)
            gram.narrow(axis, to, size).narrow(axis + 3, to, size).add_(part)
    return gram.flatten(3).flatten(0, 2)


def _shrunk(dense: Tensor, last: Tensor, sparsity: Sparsity, strength: float) -> Tensor:
    """`dense` after soft thresholding, with thresholds set by the `last` sparse estimate."""
    energy = dense.square().mean((1, 2), keepdim=True) + 1e-30
    unit = (energy.mean(0) / energy.mean() * energy.mean(3, keepdim=True)).sqrt()
    size = last.abs()
    near = F.avg_pool2d(_planes(size), 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)
    near = near.mul_(2 * sparsity.neighbours).add_(
        2 * sparsity.channel * size.mean((1, 2), keepdim=True) + unit
    )
    near.add_(size, alpha=1 - sparsity.neighbours - sparsity.channel)
    cut = strength * sparsity.threshold * unit.square() / near
    return dense - dense.clamp(-cut, cut) if sparsity.signed else (dense - cut).relu_()


def _solved(
    kernel: Tensor, known: Tensor, guess: Tensor, sparsity: Sparsity, strength: float
) -> tuple[Tensor, Tensor]:
    """The sparse factor that explains the change with the `known` one; and that one, rescaled."""
    white = products(known.flatten(0, 2), channel_metric(known)).view_as(known)
    size = (9 * (white * known).sum(3, True).mean((1, 2), True)).sqrt().clamp(min=1e-12)
    known = known / size
    white = white / size
    guess = guess * size
    inverse = ridged_inverse(
        patch_products(white, known), ADMM_PULL
    )  # one matrix serves every channel
    goal = F.conv2d(_planes(white), kernel, padding=1).permute(0, 2, 3, 1)
    excess = torch.zeros_like(guess)
    for _ in range(ADMM_SWEEPS):
        pulled = torch.add(goal, guess - excess, alpha=ADMM_PULL).flatten(0, 2)
        dense = products(inverse, pulled.T).view_as(guess).add_(excess)
        guess = _shrunk(dense, guess, sparsity, strength)
        excess = dense.sub_(guess)
    return guess, known


def random_factors(change: Tensor, count: int, sides: tuple[int, ...]) -> Factors:
    """Random maps with these sides, and δ of zero."""
    maps = torch.randn(count, *sides, change.shape[1], device=change.device).relu()
    return Factors(maps, change.new_zeros(count, *sides, len(change)))


def factorise(
    change: Tensor, start: Factors, rounds: Iterable[int], count: int, fading: bool = False
) -> Factors:
    """Improve both factors of an `equalised` change, by solving for each in turn.

    `rounds` yields 0 … count − 1. `fading` lowers the thresholds at the end, for less bias.
    """
    to_deltas, to_maps = (
        kernel.contiguous(memory_format=torch.channels_last)
        for kernel in (change, change.transpose(0, 1).flip(2, 3))
    )
    maps, deltas = start
    load = maps.shape[:3].numel() / (9 * min(change.shape[:2]))
    full = 1 + THRESHOLD_SLOPE * max(0, load - LIGHT_LOAD)
    for index in rounds:
        left = min(1.0, (1 - index / count) / FADING_SHARE) if fading else 1.0
        strength = FADED_THRESHOLD + (full - FADED_THRESHOLD) * left
        overshoot = OVERSHOOT * left if index > 1 else 0.0
        new, maps = _solved(to_deltas, maps, deltas, DELTA_SPARSITY, strength)
        deltas = torch.lerp(new, deltas / _lengths(deltas) * _lengths(new), -overshoot)
        new, deltas = _solved(to_maps, deltas, maps, MAP_SPARSITY, strength)
        maps = torch.lerp(new, maps / _lengths(maps) * _lengths(new), -overshoot).relu()
    return Factors(maps, deltas)
