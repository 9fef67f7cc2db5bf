"""The dense layer's equation alone, for inputs that no image prior describes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.descent import minimise
from attacks.interface import Target
from attacks.kkt import Kkt
from attacks.kkt.equation import MULTIPLIER_STEP, REFRESH, DenseEquation, trained_change
from attacks.margins import balanced_labels
from attacks.rowspace import row_space
from attacks.structure import DenseLayer

STEPS = 1000
CODE_STEP = 0.015  # as a share of a typical input's norm
SHARPNESS = (3.0, 9.0)  # of the gates, at the start and the end


@dataclass(frozen=True)
class Inputs:
    """Guesses of what the dense layer read, (m, its inputs)."""

    vectors: Tensor
    labels: Tensor
    multipliers: Tensor
    diagnostics: dict[str, float | int | str]


def fit_inputs(
    options: Kkt, target: Target, dense: DenseLayer, radius: float, until: float
) -> Inputs | None:
    """`radius` is a typical input's norm. None if the layer shows no signal."""
    space = row_space(trained_change(target, dense)[0], target.max_candidates)
    if not space.rank:
        return None
    equation = DenseEquation(target, dense, space, options.whitening)
    count, steps, residual = target.max_candidates, options.main_steps(STEPS), torch.ones(())
    labels = balanced_labels(count, target.num_classes, target.device)
    codes = 0.3 * radius * space.rank**-0.5 * torch.randn(count, space.rank, device=target.device)
    multipliers = torch.full((count,), 0.05, device=target.device)
    equation.calibrate(equation.signal(codes, labels, SHARPNESS[0]), radius)

    def loss(step: int) -> Tensor:
        nonlocal residual
        sharpness = SHARPNESS[0] * (SHARPNESS[1] / SHARPNESS[0]) ** (step / steps)
        signal = equation.signal(codes, labels, sharpness, refresh=step % REFRESH == 0)
        residual = equation.residual(codes, signal, multipliers)
        return residual

    variables = [(codes, CODE_STEP * radius), (multipliers, MULTIPLIER_STEP)]
    minimise(
        loss,
        variables,
        target.steps(steps, 0, until),
        steps,
        lambda: equation.constrain(multipliers),
    )
    diagnostics: dict[str, float | int | str] = {"path": "row space", "rank": space.rank}
    diagnostics["residual"] = residual.item()
    return Inputs(codes @ space.basis, labels, multipliers * equation.unit, diagnostics)
