"""Photographs from a known change, by separation alone.

If the change holds them exactly, that finds nearly all. If they outnumber the layer's neurons, it
finds those that wrote most, each with a trace of the others.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.change import trained_change
from attacks.dense.pixels.separate import separate
from attacks.dense.pixels.separate_crowd import separate_crowd
from attacks.dense.pixels.space import PixelSpace
from attacks.interface import Reconstruction
from attacks.network.margins import predicted
from attacks.numerics.blur import blurred
from attacks.numerics.rowspace import ROUNDING, RowSpace

STEPS, STEPS_PER_IMAGE = 120, 0.5
FEWEST = 40  # with fewer images, `kkt`'s fit does as well, and also finds their contrast
CLEAR, FULL = 3.0, 0.75  # the weakest direction over the noise; or the share of neurons in use
CROWDED = 0.6  # of the pixels: with more images than this, the span says too little
TAILS, USUAL_RANGE = 0.005, 0.9  # the pixels between those tails span about this much
CROWD_STEPS = 360  # more find a few more images, in as much more time
MOST_IN_A_CROWD = 0.2  # directions per pixel: its weights were set at 0.17, and its cost is cubic
# In a crowd, the others' traces hide a source's contrast, and most of its coarsest shapes.
CONTRAST, COARSE, COARSE_KEPT = 0.135, 0.11, 0.35  # a deviation; a share of the side; a factor
START_VOTE, DOUBTFUL = 2.0, 6.0  # on a sign, against the trained gates' vote; in standard errors


def _whole(space: RowSpace) -> bool:
    """Whether the change ends before the layer's neurons do."""
    exact = space.floor < 2 * ROUNDING * space.strength[0]
    return bool(exact or space.strength[-1] > CLEAR * space.floor)


def separable(space: RowSpace) -> bool:
    if not FEWEST <= space.rank <= CROWDED * space.basis.shape[1]:
        return False
    return _whole(space) or space.rank > FULL * len(space.reduced)


def _pictures(sources: Tensor, ones: Tensor, center: Tensor) -> Tensor:
    """A true source is (image − center) · ones. That and the usual range vote on its contrast."""
    sources = sources * ones.sign()
    tails = sources.new_tensor([TAILS, 1 - TAILS])
    low, high = sources.quantile(tails, dim=1, keepdim=True)
    stretch = 1 / (high - low).clamp(min=1e-20)
    images = center + sources * (USUAL_RANGE * stretch / ones.abs()).sqrt().minimum(stretch)
    low, high = images.quantile(tails, dim=1, keepdim=True)
    return (images + (-low).relu() - (high - 1).relu()).clamp(0, 1)


def _solve_square(case: Case) -> Reconstruction:
    """As many sources as directions."""
    options, target, dense, space = case.options, case.target, case.dense, case.space
    pixels, (_, bias) = PixelSpace(dense, space.basis), trained_change(target, dense)
    atoms, center = pixels.atoms, pixels.center
    if pixels.centred_on_an_image:
        atoms = torch.cat([atoms, center[None] / center.norm()])
        ones = torch.cat([0 * space.strength, 1 / center.norm()[None]])
        center = torch.zeros_like(center)
    else:
        ones = None if bias is None else bias @ space.reduced / space.strength**2  # type: ignore
    steps = options.main_steps(round(STEPS + STEPS_PER_IMAGE * space.rank))

    def result(mixing: Tensor, evenness: Tensor) -> Reconstruction:
        sources = mixing[evenness.argsort()] @ atoms
        if ones is None:  # no bias tells the sign, so offer both
            sources = torch.stack([sources, -sources], 1).flatten(0, 1)
            scales = sources.abs().amax(1) / center.maximum(1 - center).mean()
        else:
            scales = mixing[evenness.argsort()] @ ones
        images = pixels.shaped(_pictures(sources, scales[:, None], center))[: target.max_candidates]
        facts = {"rank": space.rank}
        return Reconstruction(images, predicted(target.model(images)), diagnostics=facts)

    stages = separate(pixels.shaped(atoms), target.steps(steps), steps)
    for stage in stages:
        target.keep(found := result(*stage))
    return found


def _sign_votes(case: Case, inputs: Tensor, written: Tensor) -> Tensor:
    """An image was written to the neurons that it switches on. Its negative switches those off."""
    trained = case.dense.layer.weight
    written = F.normalize(written - written.mean(1, keepdim=True)) * len(trained) ** 0.5
    now, then = (F.normalize(inputs @ each.T) for each in (trained, trained - case.weight))
    return ((now + START_VOTE * then) * written).sum(1)


def _solve_crowd(case: Case) -> Reconstruction:
    target, space = case.target, case.space
    pixels, steps = PixelSpace(case.dense, space.basis), case.options.main_steps(CROWD_STEPS)
    atoms = pixels.shaped(pixels.atoms)
    for mixing, written in separate_crowd(atoms, space.reduced, target.steps(steps), steps):
        votes = _sign_votes(case, mixing @ space.basis, written)
        mixing = mixing * votes.sign()[:, None]
        sources = pixels.shaped(torch.cat([mixing, -mixing[votes.abs() < DOUBTFUL]]) @ pixels.atoms)
        sources -= (1 - COARSE_KEPT) * blurred(sources, COARSE * min(pixels.shape[1:]))
        sources *= CONTRAST / sources.std((1, 2, 3), keepdim=True).clamp(min=1e-20)
        images = (pixels.shaped(pixels.center) + sources[: target.max_candidates]).clamp(0, 1)
        facts = {"rank": space.rank}
        found = Reconstruction(images, predicted(target.model(images)), diagnostics=facts)
        target.keep(found)
    return found


def solve(case: Case) -> Reconstruction:
    crowd = not _whole(case.space) and case.space.rank <= MOST_IN_A_CROWD * case.weight.shape[1]
    return _solve_crowd(case) if crowd else _solve_square(case)
