"""The dense layer's equation alone, for inputs that no prior describes."""

import torch
from torch import Tensor

from attacks.dense.equation import MULTIPLIER_STEP, DenseEquation
from attacks.dense.signal import GATE_REFRESH
from attacks.interface import Target
from attacks.network.margins import balanced_labels
from attacks.numerics.descent import annealed, minimise
from attacks.options import KktOptions

STEPS = 1000
CODE_STEP = 0.015  # as a share of a typical input's norm
SHARPNESS = (3.0, 9.0)  # of the gates, at the start and the end


def fit_vectors(
    options: KktOptions, target: Target, equation: DenseEquation, radius: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit the equation from random inputs. Returns their codes (m, rank), labels and multipliers.

    `radius` is a typical input's norm.
    """
    count, rank = target.max_candidates, equation.forward.shape[1]
    labels = balanced_labels(count, target.num_classes, target.device)
    codes = 0.3 * radius * rank**-0.5 * torch.randn(count, rank, device=target.device)
    multipliers = torch.full((count,), 0.05, device=target.device)
    equation.calibrate(equation.signal(codes, labels, SHARPNESS[0]), radius)
    steps = options.main_steps(STEPS)

    def loss(step: int) -> Tensor:
        sharpness = annealed(SHARPNESS, step / steps)
        signal = equation.signal(codes, labels, sharpness, refresh=step % GATE_REFRESH == 0)
        return equation.residual(codes, signal, multipliers)

    variables = [(codes, CODE_STEP * radius), (multipliers, MULTIPLIER_STEP)]
    minimise(loss, variables, target.steps(steps), steps, lambda: equation.constrain(multipliers))
    return codes, labels, multipliers
