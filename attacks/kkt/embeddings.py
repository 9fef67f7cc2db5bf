"""A head on a backbone (Oz et al., arXiv 2407.15845): rebuild the embeddings, then invert them."""

import math

import torch

from attacks.feature_inversion import invert, random_images
from attacks.interface import Reconstruction, Target
from attacks.kkt import Kkt
from attacks.kkt.vectors import fit_inputs
from attacks.ranking import best_first
from attacks.structure import DenseLayer

INVERSION_STEPS = 100


def is_bottleneck(target: Target, dense: DenseLayer) -> bool:
    """With fewer features than pixels, some image matches any features: the span test is void."""
    return dense.layer.in_features < math.prod(target.input_shape)


def solve(options: Kkt, target: Target, dense: DenseLayer) -> Reconstruction:
    radius = float(dense.features(random_images(target, 8)).norm(dim=1).mean())
    found = fit_inputs(options, target, dense, radius, until=0.2)
    if found is None:
        return Reconstruction(torch.zeros(0, *target.input_shape), diagnostics={"rank": 0})
    vectors = found.vectors
    order = best_first(vectors[:, None], found.multipliers.abs(), vectors.new_zeros(()))
    order = order[: int(found.diagnostics["rank"]) + 1]  # inversion is the costly part
    steps = options.scaled(INVERSION_STEPS)
    return Reconstruction(
        invert(target, dense, vectors[order], target.steps(steps, 0.2), steps),
        found.labels[order],
        found.multipliers[order],
        found.diagnostics,
        embeddings=vectors[order],
    )
