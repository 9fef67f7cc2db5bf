"""Hundreds of images on a plain ground, such as digits, from a change that holds them exactly.

They use so few pixels that their span also holds single strokes and blobs, which any prior
prefers. Only the equation tells those from images, and only if it is whitened on both sides.
Each round keeps the candidates that it supports best, and starts the others again.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.equation import least_squares
from attacks.dense.ground import Ink
from attacks.dense.pixels import search
from attacks.dense.pixels.space import PixelSpace
from attacks.dense.signal import GATE_REFRESH
from attacks.dense.two_sided import TwoSidedEquation
from attacks.interface import Reconstruction, part_of
from attacks.network.margins import balanced_labels, predicted
from attacks.numerics.descent import add_fading_noise, annealed, minimise
from attacks.numerics.ranking import leaders
from attacks.numerics.rowspace import RowSpace
from attacks.priors.edges import unit_edges
from attacks.priors.repulsion import log_volume

# Each round reads so many times the directions that unmixing alone can tell apart.
RANKS = (1.4, 1.52, 1.65, 1.75, 1.87)
STEPS = 400
KEPT_PER_DIRECTION = 0.62  # candidates that go on from the round before
FRESH_PER_DIRECTION = 0.65  # candidates that start anew
SCATTER = 0.3  # of a fresh candidate's pixels, about the mean of the kept ones
CODE_STEP = 0.034  # as a share of a typical image's norm
EARLY_NOISE = 0.3  # in units of the step
KEPT_NOISE_SHARE = 0.2  # how much of that noise a kept candidate gets
SHARE_STEP = 0.008  # in a unit that makes the shares' squares average 1 at most
SHARE_FLOOR = 0.025  # in the same unit
SHARE_POWER = 0.16  # of a candidate's share, in the weight of its prior
SHARPNESS = (6.0, 9.0)  # of the gates, at the start and the end
PRIOR = Ink()
# Holds the candidates' mean to the kept ones', or all would shrink to the middle.
DRIFT_WEIGHT = 80.0
REPULSION = 0.45
JITTER = 0.02
SAME_IN_ROUND = 0.85  # the correlation of edges from which two candidates are one
SAME_AS_EARLIER = 0.93  # the same, between rounds


def _distinct(images: Tensor, same: float) -> Tensor:
    """The images, less those that repeat an earlier one."""
    unit = unit_edges(images)
    return images[
        leaders(unit @ unit.T >= same, -torch.arange(len(unit), device=unit.device)).unique()
    ]


def _round(case: Case, space: RowSpace, kept: Tensor) -> Tensor:
    """The kept images and fresh ones after one fit, with the largest shares first."""
    options, target, dense = case.options, case.target, case.dense
    pixel_space = PixelSpace(dense, space.basis)
    equation = TwoSidedEquation(target, dense, space)
    count = round(FRESH_PER_DIRECTION * space.rank)
    middle = kept.mean(0)
    on_white = bool(kept.median() > 0.5)
    fresh = middle + SCATTER * torch.randn(count, *middle.shape, device=kept.device)
    codes = pixel_space.codes(torch.cat([kept, fresh]))
    guessed = balanced_labels(count, target.num_classes, target.device)
    labels = torch.cat([predicted(target.model(kept)), guessed])
    noise_shares = F.pad(
        codes.new_full([len(kept), 1], KEPT_NOISE_SHARE), (0, 0, 0, count), value=1.0
    )
    steps = options.main_steps(STEPS)
    rate = CODE_STEP * pixel_space.radius
    unit = len(codes) ** -0.5
    shares = least_squares(*equation.sides(codes, labels, SHARPNESS[0]), equation.goal) / unit

    def loss(step: int) -> Tensor:
        time = step / steps
        add_fading_noise(codes, EARLY_NOISE * rate * noise_shares, time / 0.75)
        sharpness = annealed(SHARPNESS, time)
        signal, inputs = equation.sides(codes, labels, sharpness, step % GATE_REFRESH == 0)
        fitted = signal.T @ (inputs * (unit * shares[:, None]))
        images = pixel_space.images(codes)
        weights = (shares.detach() + SHARE_FLOOR) ** SHARE_POWER
        penalty = PRIOR(1 - images if on_white else images) @ weights / weights.sum()
        return (
            F.mse_loss(fitted, equation.goal, reduction="sum")
            + options.prior * (penalty + DRIFT_WEIGHT * F.mse_loss(images.mean(0), middle))
            - options.repulsion * REPULSION * log_volume(inputs, JITTER) / len(codes)
        )

    variables = [(codes, rate), (shares.clamp_(min=SHARE_FLOOR), SHARE_STEP)]
    minimise(loss, variables, target.steps(steps), steps, lambda: shares.clamp_(min=SHARE_FLOOR))
    order = shares.argsort(descending=True, stable=True)
    return _distinct(pixel_space.images(codes[order]).clamp(0, 1), SAME_IN_ROUND)


def solve(case: Case) -> Reconstruction:
    """The distinct images of all rounds, the latest round's first."""
    target, parts = case.target, len(RANKS) + 1

    def stage(index: int) -> Case:
        return replace(case, target=part_of(target, index / parts, (index + 1) / parts))

    result = search.solve(stage(0))
    rounds = [result.candidates]  # the latest first, since its pictures are the sharpest
    for index, times in enumerate(RANKS, 1):
        space = case.space.first(round(times * case.most_unmixable))
        target.keep(result)
        rounds.insert(
            0, _round(stage(index), space, rounds[0][: round(KEPT_PER_DIRECTION * space.rank)])
        )
        images = _distinct(torch.cat(rounds), SAME_AS_EARLIER)[: target.max_candidates]
        labels = predicted(target.model(images))
        result = Reconstruction(images, labels, diagnostics={"rank": space.rank})
    return result
