"""Photographs from a change that holds them exactly: separation alone then finds nearly all."""

import torch
from torch import Tensor

from attacks.equation.change import trained_change
from attacks.equation.margins import predicted
from attacks.equation.pixel_space import PixelSpace
from attacks.interface import Reconstruction
from attacks.numerics.rowspace import ROUNDING, RowSpace
from attacks.solvers.case import Case
from attacks.stages.separate import separate

STEPS, STEPS_PER_IMAGE = 120, 0.5
FEWEST = 40  # with fewer images, `kkt`'s fit does as well, and also finds their contrast
CLEAR, FULL = 3.0, 0.75  # the weakest direction over the noise; or the share of neurons in use
CROWDED = 0.6  # of the pixels: with more images than this, the span says too little
TAILS, USUAL_RANGE = 0.005, 0.9  # the pixels between those tails span about this much


def separable(space: RowSpace) -> bool:
    if not FEWEST <= space.rank <= CROWDED * space.basis.shape[1]:
        return False
    exact = space.floor < 2 * ROUNDING * space.strength[0]
    clear = space.strength[-1] > CLEAR * space.floor
    return bool(exact or clear or space.rank > FULL * len(space.reduced))


def _pictures(sources: Tensor, ones: Tensor, center: Tensor) -> Tensor:
    """A true source is (image − center) · ones. That and the usual range vote on its contrast."""
    sources = sources * ones.sign()
    tails = sources.new_tensor([TAILS, 1 - TAILS])
    low, high = sources.quantile(tails, dim=1, keepdim=True)
    stretch = 1 / (high - low).clamp(min=1e-20)
    images = center + sources * (USUAL_RANGE * stretch / ones.abs()).sqrt().minimum(stretch)
    low, high = images.quantile(tails, dim=1, keepdim=True)
    return (images + (-low).relu() - (high - 1).relu()).clamp(0, 1)


def solve(case: Case) -> Reconstruction:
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
