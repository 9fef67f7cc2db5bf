"""For weights that are mostly initialisation: a fit that reaches below the noise floor.

The row space then holds only the strongest mixtures. Here the candidates may use any low
frequency, and the loss is a negative log posterior: the residual in units of the noise, with a
Gaussian prior that has the power spectrum of the mixtures that were found.
"""

import torch
from torch import Tensor

from attacks.dense.change import trained_change
from attacks.dense.equation import least_squares
from attacks.dense.frequencies import Frequencies, power_spectrum
from attacks.dense.pixels.space import Fit, PixelSpace
from attacks.dense.signal import GATE_REFRESH, UpperNetwork
from attacks.interface import Target
from attacks.network.margins import balanced_labels
from attacks.network.structure import DenseLayer, typical_input
from attacks.numerics.descent import minimise
from attacks.numerics.ranking import best_first
from attacks.numerics.rowspace import RowSpace
from attacks.options import KktOptions

NOISY_FLOOR = 0.02  # a noise floor above this share of the top singular value calls for this fit
STEPS = 250
LOW_FREQUENCIES = 700  # that a candidate may use
MOST_CANDIDATES = 64
CODE_STEP = 0.1  # in deviations of the prior
MULTIPLIER_STEP = 0.01  # as a share of the largest λ
MULTIPLIER_FLOOR = 0.1  # likewise
SHARPNESS = 5.0
MODEL_ERROR = 0.05  # how far δ is from what training accumulated, as a share of the signal
PRIOR_WEIGHT = 0.4  # this and the next two are in nats
MARGIN_WEIGHT = 5000.0
BOX_WEIGHT = 1e5


def is_noisy(space: RowSpace) -> bool:
    """Whether the start's noise may hide images from the row space."""
    return bool(space.floor > NOISY_FLOOR * space.strength[0])


def fit_below_noise(
    options: KktOptions, target: Target, dense: DenseLayer, space: RowSpace, start: Fit
) -> Fit:
    """More candidates, best first, from a fit that begins at `start` and leaves the row space."""
    weight, _ = trained_change(target, dense)
    frequencies = Frequencies(target.input_shape, target.device)
    low = min(LOW_FREQUENCIES, weight.shape[1])
    basis = frequencies.inverse(torch.eye(low, weight.shape[1], device=target.device))
    pixels = PixelSpace(dense, basis)
    goal = weight @ basis.T
    gates = UpperNetwork(target, dense, RowSpace(goal, basis, goal.norm(dim=0), space.floor))
    strongest = (space.reduced / space.strength)[:, :5].T @ weight
    deviation = pixels.radius * power_spectrum(frequencies.of(strongest), space.noise)[:low].sqrt()

    energy, axes = torch.linalg.eigh(goal.T @ goal / len(goal))
    whitener = axes * (space.noise**2 + MODEL_ERROR**2 * (energy - space.noise**2).relu()).rsqrt()
    goal = goal @ whitener

    count = min(MOST_CANDIDATES, target.max_candidates - len(start.images))
    latent = 0.3 * torch.randn(count, low, device=target.device)
    labels = balanced_labels(count, target.num_classes, target.device)
    kept = min(count, len(start.images))
    latent[:kept] = pixels.codes(start.images[:kept]) / deviation
    labels[:kept] = start.labels[:kept]
    codes = latent * deviation
    multipliers = least_squares(gates.signal(codes, labels, SHARPNESS), codes @ whitener, goal)
    unit = multipliers.abs().max().clamp(min=1e-20)
    multipliers = (multipliers / unit).clamp(min=MULTIPLIER_FLOOR)
    steps = options.scaled(STEPS)

    def loss(step: int) -> Tensor:
        codes = latent * deviation
        signal = gates.signal(codes, labels, SHARPNESS, refresh=step % GATE_REFRESH == 0)
        fitted = signal.T @ (codes @ whitener * (multipliers * unit)[:, None])
        return (
            (goal - fitted).square().sum() / 2
            + PRIOR_WEIGHT * latent.square().sum() / 2
            + MARGIN_WEIGHT * gates.off_margin(codes, signal, multipliers.detach()).sum()
            + BOX_WEIGHT * pixels.out_of_bounds(codes).sum()
        )

    variables = [(latent, CODE_STEP), (multipliers, MULTIPLIER_STEP)]
    minimise(loss, variables, range(steps), steps, lambda: multipliers.clamp_(min=MULTIPLIER_FLOOR))
    images = pixels.images(latent * deviation).clamp(0, 1)
    order = best_first(images, multipliers, typical_input(target))
    return Fit(images[order], labels[order], multipliers[order] * unit)
