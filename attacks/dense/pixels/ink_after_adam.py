"""Ink on a plain ground, such as digits, from a change that Adam's scaling has bent.

The bending is noise that hides the weaker directions, so no image lies wholly in what is left of
the row space. So the pixels are free: they pay for what lies outside it, and the prior fills in
the rest. They must also be seldom grey, and get a confident label.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.change import ChangeSpectrum, trained_change
from attacks.dense.ground import faintness, greyness
from attacks.interface import Reconstruction
from attacks.network.margins import balanced_labels, margins
from attacks.numerics.descent import add_fading_noise, minimise
from attacks.numerics.ranking import best_first
from attacks.priors.edges import edges, log_energy
from attacks.priors.prior import Prior
from attacks.priors.repulsion import log_volume

STEPS = 500
STEP = 0.14
EARLY_NOISE = 0.32  # in units of the step
DISTORTION = 0.0085  # of the change: a weaker direction is Adam's doing
PIXEL_NOISE_FLOOR = 0.6  # against the noisiest pixel
CANDIDATES_PER_DIRECTION = 2.0
DIRECTIONS_READ = 1.5  # for each direction that is stronger than the distortion
HALF_TRUSTED = 1.08  # times the distortion's strength: a direction this strong counts half
TRUST_POWER = 4.7  # how fast weaker ones fade
COMMON_SHARE = 0.15  # of the directions: every image has much of these, so they say little of any
MOST_INKED = 0.45  # how often the busiest pixel is inked
SCATTER = 0.2  # the noise of a first candidate
OUTSIDE_WEIGHT = 2.9
EDGES_WEIGHT = 0.31
SPARSE_WEIGHT = 0.21
GREY_WEIGHT = 0.26
LABEL_WEIGHT = 0.34
TEMPERATURE = 1.6  # of the logits
REPULSION = 0.36
JITTER = 0.04
NEURON_SIDE_POWER = 0.55  # sources are kept apart among the neurons, where images overlap less


def _on_white(case: Case, ground: Tensor) -> bool:
    """Whether the ground is white. A bias reads a constant 1, so its change shows the side."""
    pixels = case.dense.normalisation
    _, bias = trained_change(case.target, case.dense)
    assert pixels
    side = 0 if bias is None else ground @ bias / bias.square().sum().clamp(min=1e-30)
    return bool((pixels.center + side / pixels.gain).median() > 0.5)


class _Stroke(Prior):
    """Low for a few sharp strokes that are neither grey nor faint."""

    def __call__(self, images: Tensor) -> Tensor:
        flat = images.flatten(1)
        energy = flat.square().mean(1)
        unit = images * energy.clamp(min=1e-4).rsqrt()[:, None, None, None]
        return (
            EDGES_WEIGHT * log_energy(edges(unit), 0.1, 0)
            + SPARSE_WEIGHT * log_energy(unit.flatten(1)[:, None], 0.014, 0)
            + GREY_WEIGHT * greyness(flat)
            + faintness(flat)
        )


PRIOR = _Stroke()


class _DistortedSpace:
    """The change's directions, with each pixel in units of its own noise."""

    def __init__(self, weight: Tensor, coarseness: float) -> None:
        change = ChangeSpectrum(weight, coarseness)
        self.rank = rank = max(1, min(change.above(DISTORTION), len(change.strength) - 1))
        noise = (change.strength[rank:, None] * change.basis[rank:]).norm(dim=0)
        self.noise = noise / noise.max().clamp(min=1e-30) + PIXEL_NOISE_FLOOR
        change = ChangeSpectrum(weight / self.noise, coarseness)
        read = round(DIRECTIONS_READ * rank)
        strength = change.strength[:read] / change.strength[rank - 1]
        self.basis = change.basis[:read]
        self.inside = 1 / (1 + (HALF_TRUSTED / strength) ** TRUST_POWER)
        self.common = self.inside / (1 + (strength[int(COMMON_SHARE * rank)] / strength) ** 2)
        self.neuron_side = self.inside * strength.clamp(min=1e-6) ** -NEURON_SIDE_POWER

    def place(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """The share of each image that lies outside, and its direction among the neurons."""
        flat = flat / self.noise
        codes = flat @ self.basis.T
        energy = flat.square().sum(1) + 1e-6
        outside = (energy - codes.square() @ self.inside) / (energy - codes.square() @ self.common)
        return outside, codes * self.neuron_side


def solve(case: Case) -> Reconstruction:
    """Images of ink that lie nearly in the change's row space, best first."""
    assert case.ground is not None
    options = case.options
    target = case.target
    varying = case.change - case.ground[:, None]
    space = _DistortedSpace(varying, case.coarseness)
    white = _on_white(case, case.ground)
    count = min(target.max_candidates, round(CANDIDATES_PER_DIRECTION * space.rank))
    labels = balanced_labels(count, target.num_classes, target.device)
    spread = MOST_INKED**0.5 * F.normalize(varying.norm(dim=0), torch.inf, dim=0)
    ceiling = (spread / 0.06).square().clamp(max=1)  # a pixel that never varied has no ink
    ink = spread**2 + SCATTER * spread * torch.randn(count, len(spread), device=target.device)
    ink = ink.clamp(0, 1)
    steps = options.main_steps(STEPS)

    def shown() -> Tensor:
        return (1 - ink if white else ink).view(-1, *target.input_shape)

    def costs(outside: Tensor) -> Tensor:
        unsure = F.softplus(1 - margins(target.model(shown()), labels) / TEMPERATURE)
        return (
            OUTSIDE_WEIGHT * outside
            + PRIOR(ink.view(-1, *target.input_shape))
            + LABEL_WEIGHT * unsure
        )

    def loss(step: int) -> Tensor:
        add_fading_noise(ink, EARLY_NOISE * STEP * spread, step / steps / 0.8)
        outside, directions = space.place(ink)
        return costs(outside).sum() - options.repulsion * REPULSION * log_volume(directions, JITTER)

    minimise(
        loss, [(ink, STEP)], target.steps(steps), steps, lambda: ink.clamp_(0).clamp_(max=ceiling)
    )
    images = shown()
    order = best_first(images, (-costs(space.place(ink)[0])).exp(), images.mean(0), pool=False)
    return Reconstruction(images[order], labels[order], diagnostics={"rank": space.rank})
