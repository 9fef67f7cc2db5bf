"""Ink on a plain ground, such as digits, from a change that Adam's scaling has bent.

The bending adds directions that are sparser than any image, so sparse edges alone would choose
them. Here a source must also be non-negative, have a ceiling, be seldom grey, and get a
confident label.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.equation.change import Change, trained_change
from attacks.equation.margins import balanced_labels, margins
from attacks.interface import Reconstruction
from attacks.numerics.descent import minimise
from attacks.priors.edges import edges, log_energy
from attacks.priors.ground import greyness
from attacks.priors.prior import Prior
from attacks.priors.repulsion import log_volume
from attacks.solvers.case import Case
from attacks.stages.rank import best_first

STEPS, STEP = 600, 1.5
NOISE = 0.0085  # of the change: a weaker direction is Adam's bending
SOURCES = 2.0  # per direction
TRUSTED, FADE = 0.5, 0.8  # of the directions; and the power with which later ones are faded out
EDGES, SPARSE, NEGATIVE, OVER, GREY, LABEL = 0.35, 0.2, 4.0, 2.3, 0.3, 0.3  # the demands' weights
CEILING, TEMPERATURE = 4.2, 1.6  # of a stroke, in root mean squares of its image; of the logits
# Sources are kept apart in the neurons' space too, where different images overlap less.
REPULSION, JITTER, NEURON_SIDE = 0.42, 0.04, 0.54
BLACK, WHITE = 0.145, 0.91  # in units of a stroke's level


def _level(sources: Tensor) -> Tensor:
    """The brightness of the strokes, in sources whose mean square is 1."""
    return (sources**3).mean(1, keepdim=True).clamp(min=0.5)


def _on_white(case: Case, ground: Tensor) -> bool:
    """A bias reads a constant 1, so its change shows on which side of the centre the ground is."""
    pixels, (_, bias) = case.dense.normalisation, trained_change(case.target, case.dense)
    assert pixels
    side = 0 if bias is None else ground @ bias / bias.square().sum().clamp(min=1e-30)
    return bool((pixels.center + side / pixels.gain).median() > 0.5)


class _Stroke(Prior):
    """On sources whose mean square is 1."""

    def __call__(self, images: Tensor) -> Tensor:
        flat = images.flatten(1)
        return (
            EDGES * log_energy(edges(images), 0.09, 0)
            + SPARSE * log_energy(flat[:, None], 0.014, 0)
            + NEGATIVE * (-flat).relu().mean(1)
            + OVER * (flat - CEILING).relu().square().mean(1)
            + GREY * greyness((flat / _level(flat.detach())).clamp(0, 1))
        )


PRIOR = _Stroke()


def solve(case: Case, prior: Prior = PRIOR) -> Reconstruction:
    assert case.ground is not None
    options, target = case.options, case.target
    change = Change(case.weight - case.ground[:, None], case.coarseness)
    rank = change.above(NOISE)
    strength = change.strength[:rank]
    fade = 1 / (1 + (strength[int(TRUSTED * rank)] / strength) ** FADE)
    atoms = fade[:, None] * change.basis[:rank] * math.sqrt(change.basis.shape[1])
    count = min(target.max_candidates, round(SOURCES * rank))
    labels = balanced_labels(count, target.num_classes, target.device)
    mixing = F.normalize(torch.randn(count, rank, device=target.device) + 3 * atoms.mean(1))

    white = _on_white(case, case.ground)

    def shown(ink: Tensor) -> Tensor:
        ink = ink.clamp(0, 1).view(-1, *target.input_shape)
        return 1 - ink if white else ink

    def sources() -> Tensor:
        return F.normalize(mixing @ atoms) * math.sqrt(atoms.shape[1])

    def costs() -> Tensor:
        images = sources().view(-1, *target.input_shape)
        margin = margins(target.model(shown(images / CEILING)), labels)
        return prior(images) + LABEL * F.softplus(1 - margin / TEMPERATURE)

    def loss(_: int) -> Tensor:
        apart = log_volume(mixing * fade * strength**-NEURON_SIDE, JITTER)
        return costs().sum() - options.repulsion * REPULSION * apart

    steps, variables = options.main_steps(STEPS), [(mixing, STEP / math.sqrt(rank))]
    minimise(loss, variables, target.steps(steps), steps, lambda: mixing.copy_(F.normalize(mixing)))
    flat = sources()
    images = shown((flat / _level(flat) - BLACK) / (WHITE - BLACK))
    order = best_first(images, (-costs()).exp(), images.mean(0), pool=False)
    return Reconstruction(images[order], labels[order], diagnostics={"rank": rank})
