"""Inputs of a few dimensions, where the row space says nothing but the kinks say much.

Training pushes a neuron against the samples that it should not fire on until they sit exactly on
its kink. So many kinks cross at each training point. The KKT equation then sorts those crossings.
"""

import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.equation import DenseEquation
from attacks.interface import Reconstruction
from attacks.network.margins import margins, predicted
from attacks.numerics.ranking import best_first
from attacks.numerics.rowspace import row_space

STEPS = 40
STARTS_PER_CANDIDATE = 20
BANDWIDTH = (0.03, 0.0005)  # as shares of the range, at the start and the end
LIVE_ROW = 0.02  # of the longest row: a shorter one is a dead neuron
SHARPNESS = 15.0


def _crossings(kinks: Tensor, x: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]:
    """Move each x (m, d) to where the nearby kinks meet. Returns those points and their counts.

    `kinks` is (neurons, d + 1): a unit normal and an offset. `widths` say what is near at each
    step.
    """
    normals, identity = kinks[:, :-1], torch.eye(x.shape[1], device=x.device)
    outer = (normals[:, :, None] * normals[:, None]).flatten(1)
    for width in widths:
        distance = F.pad(x, (0, 1), value=1.0) @ kinks.T
        near = torch.exp(-((distance / width) ** 2))
        curvature = (near @ outer).view(-1, *identity.shape) + 0.1 * identity
        x = x - torch.linalg.solve_ex(curvature, (near * distance) @ normals).result
    return x, near.sum(1)


@torch.no_grad()
def solve(case: Case) -> Reconstruction:
    """The points at which many kinks cross, ordered by their multipliers in the equation."""
    options, target, dense = case.options, case.target, case.dense
    assert dense.normalisation
    center, gain = dense.normalisation.center, dense.normalisation.gain
    (low, high), count, layer = target.bounds, target.max_candidates, dense.layer
    normals = layer.weight * gain
    kinks = torch.cat([normals, layer(-center * gain)[:, None]], 1)
    lengths = normals.norm(dim=1)
    kinks = (kinks / lengths[:, None])[lengths > LIVE_ROW * lengths.max()]

    shares = torch.linspace(0, 1, options.main_steps(STEPS), device=target.device)
    widths = (high - low) * BANDWIDTH[0] * (BANDWIDTH[1] / BANDWIDTH[0]) ** shares
    starts = low + (high - low) * torch.rand(
        STARTS_PER_CANDIDATE * count, len(center), device=target.device
    )
    x, crossing = _crossings(kinks, starts, widths)
    x = x.clamp(low, high)
    logits = target.model(x)
    labels = predicted(logits)
    # A training point is classified with a margin; the centre, where kinks also meet, is not.
    margin = margins(logits, labels)
    plausible = crossing * (margin / margin.median()).clamp(0, 1)
    kept = best_first(x, plausible, center, pool=False)[:count]
    x, labels, plausible = x[kept], labels[kept], plausible[kept]

    space = row_space(case.change, len(center))
    equation = DenseEquation(target, dense, space, whitening=0, neuron_floor=1e3)
    codes = (x - center) * gain @ space.basis.T
    signal = equation.signal(codes, labels, SHARPNESS)
    terms = torch.stack(
        [
            equation.fitted(c[None], s[None], x.new_ones(1)).flatten()
            for c, s in zip(codes, signal, strict=True)
        ],
        1,
    )
    solved, misfit = nnls(
        terms.double().cpu(), equation.goal.flatten().double().cpu(), maxiter=100 * count
    )
    multipliers = x.new_tensor(solved)
    order = best_first(x, multipliers * plausible, center)
    return Reconstruction(x[order], labels[order], multipliers[order], {"residual": misfit**2})
