"""A head on a backbone (Oz et al., arXiv 2407.15845): rebuild the embeddings, then invert them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.equation import DenseEquation
from attacks.dense.features.fit_vectors import fit_vectors
from attacks.dense.features.invert import affordable_steps, invert, invert_on_canvas
from attacks.interface import Reconstruction, no_candidates, part_of
from attacks.network.margins import predicted
from attacks.network.structure import smooth_noise
from attacks.numerics.ranking import best_first
from attacks.numerics.rowspace import RowSpace
from attacks.priors.unmixing import unmix_features

UNMIXING_STEPS = 200
INVERSION_STEPS = 100
PROBES = 48  # smooth random images, which show what the backbone's outputs are like
PROBE_SIDE = 4  # their side before they are enlarged
RECTIFIED_SHARE = 0.2  # if so many of their features sit at the least value, a ReLU put them there
MOST_STRETCH = 5.0  # the factor by which an embedding's length may differ from the probes'
SHARPNESS = 9.0
SOURCES_PER_DIRECTION = 1.25


def _unmixed(space: RowSpace, zero: Tensor, radius: float, count: int, steps: int) -> Tensor:
    """Codes of sparse, non-negative embeddings. `zero` is what the head reads for an empty one."""
    basis = space.basis
    if not zero.any():
        return radius * unmix_features(basis, count, steps) @ basis.T
    sources = unmix_features(torch.linalg.qr(torch.cat([basis, zero[None]]).T).Q.T, count, steps)
    # The head subtracts the mean embedding, whose sum is a typical one's.
    return (sources * (-zero.sum() / sources.sum(1, keepdim=True)) + zero) @ basis.T


def _inverted(case: Case, vectors: Tensor) -> Tensor:
    """The closer of two inversions: one suits a few convolutions, and the other a deep network."""
    target, dense = case.target, case.dense
    steps = affordable_steps(target, case.options.scaled(INVERSION_STEPS))
    plain = invert(part_of(target, 0.2, 0.4), dense, vectors, steps)
    smooth = invert_on_canvas(part_of(target, 0.4, 1), dense, vectors, 2 * steps)
    first, second = (F.cosine_similarity(dense.features(x), vectors) for x in (plain, smooth))
    return torch.where((first > second).view(-1, 1, 1, 1), plain, smooth)


def solve(case: Case) -> Reconstruction:
    """The embeddings in the head's row space, best first, and an image that gives each."""
    options, target, dense, space = case.options, case.target, case.dense, case.space
    if not space.rank:
        return no_candidates(target)
    probes = dense.features(smooth_noise(target, PROBES, PROBE_SIDE))
    zero = probes.amin(0).clamp(max=0)
    radius = float(probes.norm(dim=1).mean())
    equation = DenseEquation(target, dense, space, options.whitening)

    count = min(target.max_candidates, math.ceil(SOURCES_PER_DIRECTION * space.rank))
    if options.unmix and (probes == zero).float().mean() > RECTIFIED_SHARE:
        codes = _unmixed(space, zero, radius, count, options.scaled(UNMIXING_STEPS))
        if equation.constant is not None and not zero.any():  # the bias gives their length
            codes = (
                codes / (codes @ equation.constant).clamp(1 / MOST_STRETCH, MOST_STRETCH)[:, None]
            )
        labels = predicted(equation.logits(codes))
        signal = equation.signal(codes, labels, SHARPNESS)
        equation.calibrate(signal, radius)
        multipliers = equation.least_squares(codes, signal)
    else:
        codes, labels, multipliers = fit_vectors(options, part_of(target, 0, 0.2), equation, radius)
    vectors = codes @ space.basis
    # Inversion is the costly part, so only the best are inverted.
    order = best_first(vectors[:, None], multipliers.abs(), vectors.new_zeros(()))[:count]
    return Reconstruction(
        _inverted(case, vectors[order]),
        labels[order],
        multipliers[order] * equation.unit,
        {"rank": space.rank},
        embeddings=vectors[order],
    )
