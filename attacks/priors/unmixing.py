"""Independent component analysis of a row space: finding the samples that were mixed into it.

A mixture is less sparse than any of its parts. So search the space for the sparsest directions, and
keep them apart from each other.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.descent import minimise
from attacks.numerics.products import FixedMatrix
from attacks.priors.edges import edges, log_energy, spanned_energy
from attacks.priors.repulsion import log_volume

STEP = 0.6  # the length of a step on the unit sphere, before Adam's averaging
# Less lets sources pile on the clearest samples; more forces mixtures on them.
IMAGE_REPULSION = 0.7
IMAGE_JITTER = 0.1  # see `log_volume`
IMAGE_FLOOR = 0.1  # the energy, against a mean of 1, under which a value counts as zero
FEATURE_REPULSION = 0.5  # these three are the same for features
FEATURE_JITTER = 0.03
FEATURE_FLOOR = 0.05
NEGATIVE_WEIGHT = 3.0  # the penalty on a value that no ReLU gives


def _separate(start: Tensor, loss: Callable[[Tensor], Tensor], steps: int) -> Tensor:
    """Unit rows that minimise `loss`, from the rows of `start`."""
    mixing = F.normalize(start)
    minimise(
        lambda _: loss(F.normalize(mixing)),
        [(mixing, STEP / math.sqrt(mixing.shape[1]))],
        range(steps),
        steps,
        lambda: mixing.copy_(F.normalize(mixing)),
    )
    return mixing


def edge_whitener(atoms: Tensor) -> Tensor:
    """The symmetric matrix that gives the atoms' edges orthonormal rows."""
    flat = edges(atoms).flatten(1)
    energy, vectors = torch.linalg.eigh(flat @ flat.T)
    return vectors * energy.clamp(min=1e-6 * energy[-1] + 1e-20).rsqrt() @ vectors.T


def unmix_images(atoms: Tensor, count: int, steps: int) -> Tensor:
    """Weights (count, rank) that sum the atoms (rank, C, H, W) to images with sparse edges.

    Their signs and scales are arbitrary.
    """
    whitener = edge_whitener(atoms)
    edge = edges(atoms)
    white = FixedMatrix((whitener @ edge.flatten(1) * math.sqrt(edge.shape[2])).view_as(edge))

    def loss(mixing: Tensor) -> Tensor:
        apart = log_volume(mixing, IMAGE_JITTER)
        return spanned_energy(mixing, white, IMAGE_FLOOR, 0).sum() - IMAGE_REPULSION * apart

    return _separate(torch.randn(count, len(atoms), device=atoms.device), loss, steps) @ whitener


def unmix_features(basis: Tensor, count: int, steps: int) -> Tensor:
    """Unit vectors (count, d) in the span of `basis` (rank, d) that are sparse and not negative."""
    white = basis * math.sqrt(basis.shape[1])

    def loss(mixing: Tensor) -> Tensor:
        sources = mixing @ white
        sparse = log_energy(sources[:, None], FEATURE_FLOOR, 0)
        negative = (-sources).relu().mean(1)
        apart = log_volume(mixing, FEATURE_JITTER)
        return (sparse + NEGATIVE_WEIGHT * negative).sum() - FEATURE_REPULSION * apart

    start = torch.randn(count, len(basis), device=basis.device) + 3 * white.mean(1)
    return _separate(start, loss, steps) @ basis
