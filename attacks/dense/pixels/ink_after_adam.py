"""Ink on a plain ground, such as digits, from a change that Adam's scaling has bent.

The bending is noise that hides the weaker directions, so no image lies wholly in what is left of
the row space. So the pixels are free: they pay for what lies outside it, and the prior fills in
the rest. They must also be seldom grey, and get a confident label.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.case import Case
from attacks.dense.change import Change, trained_change
from attacks.dense.ground import faintness, greyness
from attacks.interface import Reconstruction
from attacks.network.margins import balanced_labels, margins
from attacks.numerics.descent import minimise, shake
from attacks.numerics.ranking import best_first
from attacks.priors.edges import edges, log_energy
from attacks.priors.prior import Prior
from attacks.priors.repulsion import log_volume

STEPS, STEP, SHAKE = 500, 0.14, 0.32  # the last is noise added early on, in steps
NOISE, EVEN = 0.0085, 0.6  # of the change: a weaker direction is bending; and the floor under it
SOURCES, READ = 2.0, 1.5  # candidates, and directions that count at all, per direction above that
TRUSTED, FADE = 1.08, 4.7  # times the bending's strength, where a direction counts half; how fast
COMMON = 0.15  # of the directions: every image has much of these, so they say little of any
INKED, SCATTER = 0.45, 0.2  # how often the busiest pixel is inked; and a first candidate's noise
OUTSIDE, EDGES, SPARSE, GREY, LABEL = 2.9, 0.31, 0.21, 0.26, 0.34  # the demands' weights
TEMPERATURE = 1.6  # of the logits
# Sources are kept apart in the neurons' space too, where different images overlap less.
REPULSION, JITTER, NEURON_SIDE = 0.36, 0.04, 0.55


def _on_white(case: Case, ground: Tensor) -> bool:
    """A bias reads a constant 1, so its change shows on which side of the centre the ground is."""
    pixels, (_, bias) = case.dense.normalisation, trained_change(case.target, case.dense)
    assert pixels
    side = 0 if bias is None else ground @ bias / bias.square().sum().clamp(min=1e-30)
    return bool((pixels.center + side / pixels.gain).median() > 0.5)


class _Stroke(Prior):
    def __call__(self, images: Tensor) -> Tensor:
        flat = images.flatten(1)
        energy = flat.square().mean(1)
        unit = images * energy.clamp(min=1e-4).rsqrt()[:, None, None, None]
        return (
            EDGES * log_energy(edges(unit), 0.1, 0)
            + SPARSE * log_energy(unit.flatten(1)[:, None], 0.014, 0)
            + GREY * greyness(flat)
            + faintness(flat)
        )


PRIOR = _Stroke()


class _BentSpace:
    """The change's directions, with each pixel in units of its own noise."""

    def __init__(self, weight: Tensor, coarseness: float) -> None:
        change = Change(weight, coarseness)
        self.rank = rank = min(change.above(NOISE), len(change.strength) - 1)
        noise = (change.strength[rank:, None] * change.basis[rank:]).norm(dim=0)
        self.noise = noise / noise.max().clamp(min=1e-30) + EVEN
        change, read = Change(weight / self.noise, coarseness), round(READ * rank)
        strength = change.strength[:read] / change.strength[rank - 1]
        self.basis, self.inside = change.basis[:read], 1 / (1 + (TRUSTED / strength) ** FADE)
        self.common = self.inside / (1 + (strength[int(COMMON * rank)] / strength) ** 2)
        self.neuron_side = self.inside * strength.clamp(min=1e-6) ** -NEURON_SIDE

    def place(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """The share of each image that lies outside, and its direction among the neurons."""
        flat = flat / self.noise
        codes, energy = flat @ self.basis.T, flat.square().sum(1) + 1e-6
        outside = (energy - codes.square() @ self.inside) / (energy - codes.square() @ self.common)
        return outside, codes * self.neuron_side


def solve(case: Case) -> Reconstruction:
    assert case.ground is not None
    options, target, varying = case.options, case.target, case.weight - case.ground[:, None]
    space, white = _BentSpace(varying, case.coarseness), _on_white(case, case.ground)
    count = min(target.max_candidates, round(SOURCES * space.rank))
    labels = balanced_labels(count, target.num_classes, target.device)
    spread = INKED**0.5 * F.normalize(varying.norm(dim=0), torch.inf, dim=0)
    ceiling = (spread / 0.06).square().clamp(max=1)  # a pixel that never varied has no ink
    ink = spread**2 + SCATTER * spread * torch.randn(count, len(spread), device=target.device)
    ink, steps = ink.clamp(0, 1), options.main_steps(STEPS)

    def shown() -> Tensor:
        return (1 - ink if white else ink).view(-1, *target.input_shape)

    def costs(outside: Tensor) -> Tensor:
        unsure = F.softplus(1 - margins(target.model(shown()), labels) / TEMPERATURE)
        return OUTSIDE * outside + PRIOR(ink.view(-1, *target.input_shape)) + LABEL * unsure

    def loss(step: int) -> Tensor:
        shake(ink, SHAKE * STEP * spread, step / steps / 0.8)
        outside, directions = space.place(ink)
        return costs(outside).sum() - options.repulsion * REPULSION * log_volume(directions, JITTER)

    minimise(
        loss, [(ink, STEP)], target.steps(steps), steps, lambda: ink.clamp_(0).clamp_(max=ceiling)
    )
    images = shown()
    order = best_first(images, (-costs(space.place(ink)[0])).exp(), images.mean(0), pool=False)
    return Reconstruction(images[order], labels[order], diagnostics={"rank": space.rank})
