"""A dense layer on features: search for distinct images that lie in its row space, and fill it."""

from collections.abc import Callable

import torch
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.equation import DenseEquation
from attacks.dense.features.invert import invert, random_images
from attacks.dense.signal import GATE_REFRESH
from attacks.interface import Reconstruction, no_candidates, part_of
from attacks.network.margins import predicted
from attacks.network.structure import typical_input
from attacks.numerics.descent import minimise
from attacks.numerics.products import identity
from attacks.numerics.ranking import best_first
from attacks.numerics.rowspace import RowSpace, row_space
from attacks.priors.edges import Clutter, Faded, Speckle
from attacks.priors.repulsion import log_volume
from attacks.priors.unmixing import unmix_features

UNMIXING_STEPS = 200
INVERSION_STEPS = 50
STEPS = 200
SPARE_CANDIDATES = 4  # beyond one per direction
BUDGET_SHARE = 0.75  # of the budget: more candidates cost time and find nothing more
PIXEL_STEP = 0.1
KEEP_EVERY = 20
SHARED_DIRECTIONS = 2  # the top ones, which every image has, and so do not count as "inside"
SHARPNESS = 6.0
PRIOR = Clutter()  # it also smooths the stride's checkerboard away
REPULSION = 1.5  # faded out before the end, since it also distorts
JITTER = 0.03  # see `log_volume`
COVERAGE_WEIGHT = 3.0  # pulls candidates towards directions that none explains yet
RIDGE = 0.01
# In a noisy row space the true features lie partly outside, so coverage takes over; this is the
# mean share of noise in a direction at which it has done so.
FULLY_NOISY = 0.4
SPECKLE_WEIGHT = 18.0  # keeps candidates from fitting that noise by growing speckles
FADED_WEIGHT = 6.0  # or by fading to grey
LEAST_CONTRAST = 0.17
LIVE_ROW = 1.1  # a neuron whose row is not this much longer than the shortest was never trained

Term = Callable[[Tensor, int], Tensor]


def feature_row_space(weight: Tensor, most: int) -> RowSpace:
    """The row space, from the trained neurons alone: the others add only noise."""
    norms = weight.norm(dim=1)
    live = norms > LIVE_ROW * norms.min()
    space = row_space(weight[live] if live.sum() > 2 * most else weight, most)
    return RowSpace(weight @ space.basis.T, space.basis, space.strength, space.floor)


def _outside(energy: Tensor, codes: Tensor) -> Tensor:
    """Each candidate's energy outside the row space, over its own energy inside."""
    own = codes[:, min(SHARED_DIRECTIONS, codes.shape[1] - 1) :].square().sum(1)
    return ((energy - codes.square().sum(1)) / own.clamp(min=1e-20)).clamp(min=1e-6)


def uncovered(features: Tensor, energy: Tensor, codes: Tensor) -> Tensor:
    """Σ log of the share of each basis direction that the candidates' features cannot express.

    `features` is (m, d), `energy` (m,) their squared norms, and `codes` (m, rank).
    """
    scale = energy.clamp(min=1e-20).rsqrt()[:, None]
    with torch.no_grad():
        gram = features @ features.T * scale * scale.T
        best = torch.linalg.solve_ex(gram + RIDGE * identity(gram), codes * scale).result
    # The least-squares coefficients are optimal, so holding them still leaves the gradient exact.
    rebuilt = (best * scale).T @ features
    covered = (
        2 * (best * scale * codes).sum(0) - rebuilt.square().sum(1) - RIDGE * best.square().sum(0)
    )
    return (1.01 - covered).clamp(min=1e-3).log().sum()


def _equation_term(case: Case, space: RowSpace, first: Tensor) -> Term:
    """The layer's own equation, as a loss of the codes and the step."""
    equation = DenseEquation(case.target, case.dense, space, case.options.whitening)
    labels = predicted(equation.logits(first))
    equation.calibrate(equation.signal(first, labels, SHARPNESS), float(first.norm(dim=1).mean()))

    def term(codes: Tensor, step: int) -> Tensor:
        nonlocal labels
        if refresh := step % GATE_REFRESH == 0:
            labels = predicted(equation.logits(codes))
        signal = equation.signal(codes, labels, SHARPNESS, refresh)
        multipliers = equation.least_squares(codes.detach(), signal.detach())
        return len(codes) * equation.residual(codes, signal, multipliers).log()

    return term


def solve(case: Case, coverage: float = 1.0, with_equation: bool = True) -> Reconstruction:
    """Images whose features lie in the row space: unmix it, invert the sources, and search on."""
    options, target, dense = case.options, case.target, case.dense
    space = feature_row_space(case.change, target.max_candidates)
    if not space.rank:
        return no_candidates(target)
    most = max(1, round(BUDGET_SHARE * target.max_candidates))
    count = min(most, space.rank + SPARE_CANDIDATES)
    x = random_images(target, count)
    if options.unmix:
        unmixing = options.scaled(UNMIXING_STEPS)
        inverting = options.scaled(INVERSION_STEPS)
        sources = unmix_features(space.basis, min(count, space.rank), unmixing)
        x[: len(sources)] = invert(part_of(target, 0.1, 0.3), dense, sources, inverting)
    starts = x.clone()
    center = typical_input(target)
    noise = min(1, float((space.floor / space.strength).square().mean()) / FULLY_NOISY)
    trust = 1 - 0.9 * noise
    prior = PRIOR + noise * (
        FADED_WEIGHT * Faded(LEAST_CONTRAST, center) + SPECKLE_WEIGHT * Speckle()
    )
    term = _equation_term(case, space, dense.features(x) @ space.basis.T) if with_equation else None
    steps = options.main_steps(STEPS)

    def loss(step: int) -> Tensor:
        if step % KEEP_EVERY == 0:
            target.keep(Reconstruction(x.detach().clone()))
        features = dense.features(x)
        codes = features @ space.basis.T
        energy = features.square().sum(1)
        fade = min(1, max(0, 3.6 - 4 * step / steps))
        own = codes[:, min(SHARED_DIRECTIONS, space.rank - 1) :]
        total = (
            trust * _outside(energy, codes).log().sum()
            + options.prior * prior(x).sum()
            + coverage * COVERAGE_WEIGHT * (1 + noise) * uncovered(features, energy, codes)
            - options.repulsion * REPULSION * trust * fade * log_volume(own, JITTER)
        )
        return total + term(codes, step) if term else total

    minimise(loss, [(x, PIXEL_STEP)], target.steps(steps, 0.3), steps, lambda: x.clamp_(0, 1))
    features = dense.features(x)
    outside = _outside(features.square().sum(1), features @ space.basis.T)
    order = best_first(x, 1 / outside, center)
    candidates = torch.cat([x[order], starts[order]])[: target.max_candidates]
    diagnostics = {"rank": space.rank, "outside": outside.median().item()}
    return Reconstruction(candidates, predicted(target.model(candidates)), diagnostics=diagnostics)
