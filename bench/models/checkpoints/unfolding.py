"""Taking a batch norm back out of the convolution that an export folded it into.

Folding multiplies each row of the weight by s = γ / √(variance + ε). Fine-tuning moves the variance
far more than the weight, so a folded model differs from its folded base mostly by those factors.
But a normalised row hardly changes along itself, so s is the folded row's projection on the base's.
γ and β are taken to be the base's, and the running statistics then follow. The model's outputs stay
as they were.
"""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from bench.models.checkpoints.layers import Layer, layers_of
from bench.models.checkpoints.pairing import paired
from bench.models.checkpoints.reading import State

UNSCALED = 0.05  # rows whose factors are typically so near to 1 had nothing folded into them
MOST_RESCALED = 30.0  # a factor further than this from the base's belongs to a dead channel
ROUNDING = 1e-5  # a relative change so small is the export's, and the layer was frozen
DEFAULT_EPS = 1e-5  # PyTorch's, for a base that is only a file of tensors


def row_factors(weight: Tensor, base: Tensor) -> Tensor:
    """Return the factor s of each row: its projection on the base's row."""
    rows, others = weight.flatten(1).double(), base.flatten(1).double()
    factors = ((rows * others).sum(1) / others.square().sum(1)).nan_to_num(1, 1, 1).float()
    return factors.where(factors.abs() > 1e-20, 1)


def _usual_factors(norm: Layer, eps: float) -> Tensor:
    return norm.parts["weight"] / (norm.parts["running_var"] + eps).sqrt()


def _unfolded(conv: nn.Conv2d, base: Layer, norm: Layer, eps: float) -> nn.Module:
    """Split a folded convolution into one at the base's scale and a batch norm."""
    assert conv.bias is not None
    factors, usual = row_factors(conv.weight, base.main), _usual_factors(norm, eps)
    frozen = (conv.weight - base.main * usual.view(-1, 1, 1, 1)).norm()
    frozen = frozen < ROUNDING * conv.weight.norm()
    weight = base.main.clone() if frozen else conv.weight / factors.view(-1, 1, 1, 1)
    factors, shift = usual if frozen else factors, conv.bias.data
    own = base.parts.get("bias", torch.zeros(()))
    gamma, beta, mean, variance = (
        norm.parts[part] for part in ("weight", "bias", "running_mean", "running_var")
    )
    needed, ratio = (gamma / factors).square() - eps, factors / usual
    alive = (ratio > 1 / MOST_RESCALED) & (ratio < MOST_RESCALED) & (needed > 0)
    new = nn.BatchNorm2d(len(weight), eps).eval()
    new.load_state_dict(norm.parts, strict=False)
    kept = beta + factors * (own - mean)  # the folded bias, had the base's mean stayed
    if not frozen or (shift - kept).norm() > 10 * ROUNDING * shift.norm():
        values = {
            "running_var": needed.where(alive & ~frozen, variance),
            "weight": gamma.where(alive, factors * (variance + eps).sqrt()),
            "running_mean": (mean + (kept - shift) / factors).where(alive, mean),
            "bias": beta.where(alive, beta + shift - kept),
        }
        new.load_state_dict(values, strict=False)
    conv.weight = nn.Parameter(weight)
    conv.bias = nn.Parameter(own.clone()) if own.ndim else None
    return nn.Sequential(conv, new)


@torch.no_grad()
def unfold(model: nn.Module, base: State, epsilons: dict[str, float]) -> int:
    """Give the model the base's batch norms that it lacks, and return how many those were."""
    theirs = layers_of(base)
    pairs = paired(layers_of(model.state_dict()), theirs)
    taken, places = {layer.name for layer in pairs.values()}, [layer.name for layer in theirs]
    spare = [
        e for e in theirs if {"weight", "running_var"} <= e.parts.keys() and e.name not in taken
    ]
    folded = []
    for name, conv in model.named_modules() if spare else ():
        pair = pairs.get(f"{name}.")
        if pair and isinstance(conv, nn.Conv2d) and conv.bias is not None:
            factors = row_factors(conv.weight, pair.main)
            if (factors - 1).abs().median() > UNSCALED or "bias" not in pair.parts:
                folded.append((name, conv, pair, factors))
    score = np.full((len(folded), len(spare)), -1e3)
    for row, (_, _, pair, factors) in enumerate(folded):
        for column, norm in enumerate(spare):
            if len(norm.main) == len(factors):
                usual = _usual_factors(norm, epsilons.get(norm.name, DEFAULT_EPS))
                alike = 1 - ((factors - usual).abs() / (factors.abs() + usual.abs())).mean()
                follows = places.index(norm.name) == places.index(pair.name) + 1
                score[row, column] = alike + follows
    chosen = [
        (a, b) for a, b in zip(*linear_sum_assignment(-score), strict=True) if score[a, b] > -1
    ]
    for row, column in chosen:
        (name, conv, pair, _), norm = folded[row], spare[column]
        model.set_submodule(name, _unfolded(conv, pair, norm, epsilons.get(norm.name, DEFAULT_EPS)))
    return len(chosen)
