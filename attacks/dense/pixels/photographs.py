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

STEPS = 120
STEPS_PER_IMAGE = 0.5
FEWEST_IMAGES = 40  # with fewer, `kkt`'s fit does as well, and also finds their contrast
CLEAR_OF_NOISE = 3.0  # a weakest direction so many times the noise shows that the images end there
FULL_LAYER = 0.75  # a rank of this share of the neurons shows that the images fill the layer
MOST_PER_PIXEL = 0.6  # with more images for each pixel, the span says too little
TAILS = 0.005  # the share of the pixels that is ignored at each end of an image's range
USUAL_RANGE = 0.9  # of the other pixels
CROWD_STEPS = 360  # more find a few more images, in as much more time
MOST_IN_A_CROWD = 0.2  # directions per pixel: its weights were set at 0.17, and its cost is cubic
# The deviation given to a source in a crowd, where the others' traces hide its own.
CROWD_CONTRAST = 0.135
COARSE_SCALE = 0.11  # as a share of the side: those traces also hide shapes larger than this
COARSE_KEPT = 0.35  # the share of such shapes that is kept
START_VOTE = 2.0  # the weight of the initial gates' vote on a sign, against the trained gates'
DOUBTFUL_VOTE = 6.0  # in standard errors: with a weaker vote, both signs are offered


def _holds_exactly(space: RowSpace) -> bool:
    """Whether the change has fewer images than the layer has neurons, and so holds them exactly."""
    exact = space.floor < 2 * ROUNDING * space.strength[0]
    return bool(exact or space.strength[-1] > CLEAR_OF_NOISE * space.floor)


def separable(space: RowSpace) -> bool:
    """Whether the change holds enough images, and few enough, for separation."""
    if not FEWEST_IMAGES <= space.rank <= MOST_PER_PIXEL * space.basis.shape[1]:
        return False
    return _holds_exactly(space) or space.rank > FULL_LAYER * len(space.reduced)


def _pictures(sources: Tensor, ones: Tensor, center: Tensor) -> Tensor:
    """Images (m, pixels) from sources of unknown scale.

    A true source is (image − center) · ones, with `ones` (m, 1). The contrast is a compromise
    between what that implies and the usual range of a photograph.
    """
    sources = sources * ones.sign()
    tails = sources.new_tensor([TAILS, 1 - TAILS])
    low, high = sources.quantile(tails, dim=1, keepdim=True)
    stretch = 1 / (high - low).clamp(min=1e-20)
    images = center + sources * (USUAL_RANGE * stretch / ones.abs()).sqrt().minimum(stretch)
    low, high = images.quantile(tails, dim=1, keepdim=True)
    return (images + (-low).relu() - (high - 1).relu()).clamp(0, 1)


def _solve_square(case: Case) -> Reconstruction:
    """Separate as many sources as the change has directions."""
    options, target, dense, space = case.options, case.target, case.dense, case.space
    pixels = PixelSpace(dense, space.basis)
    _, bias = trained_change(target, dense)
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
        diagnostics = {"rank": space.rank}
        return Reconstruction(images, predicted(target.model(images)), diagnostics=diagnostics)

    stages = separate(pixels.shaped(atoms), target.steps(steps), steps)
    for stage in stages:
        target.keep(found := result(*stage))
    return found


def _sign_votes(case: Case, inputs: Tensor, written: Tensor) -> Tensor:
    """Evidence (m,) that each source has the right sign, in standard errors.

    An image was written to the neurons that it switches on. Its negative switches those off.
    """
    trained = case.dense.layer.weight
    written = F.normalize(written - written.mean(1, keepdim=True)) * len(trained) ** 0.5
    now, then = (F.normalize(inputs @ each.T) for each in (trained, trained - case.change))
    return ((now + START_VOTE * then) * written).sum(1)


def _solve_crowd(case: Case) -> Reconstruction:
    """Separate the strongest of more photographs than the change has directions."""
    target, space = case.target, case.space
    pixels = PixelSpace(case.dense, space.basis)
    steps = case.options.main_steps(CROWD_STEPS)
    atoms = pixels.shaped(pixels.atoms)
    for mixing, written in separate_crowd(atoms, space.reduced, target.steps(steps), steps):
        votes = _sign_votes(case, mixing @ space.basis, written)
        mixing = mixing * votes.sign()[:, None]
        sources = pixels.shaped(
            torch.cat([mixing, -mixing[votes.abs() < DOUBTFUL_VOTE]]) @ pixels.atoms
        )
        sources -= (1 - COARSE_KEPT) * blurred(sources, COARSE_SCALE * min(pixels.shape[1:]))
        sources *= CROWD_CONTRAST / sources.std((1, 2, 3), keepdim=True).clamp(min=1e-20)
        images = (pixels.shaped(pixels.center) + sources[: target.max_candidates]).clamp(0, 1)
        diagnostics = {"rank": space.rank}
        found = Reconstruction(images, predicted(target.model(images)), diagnostics=diagnostics)
        target.keep(found)
    return found


def solve(case: Case) -> Reconstruction:
    """The photographs in a known change, the most distinct first."""
    crowd = (
        not _holds_exactly(case.space) and case.space.rank <= MOST_IN_A_CROWD * case.change.shape[1]
    )
    return _solve_crowd(case) if crowd else _solve_square(case)
