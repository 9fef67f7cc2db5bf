"""Which signs of a trained matrix are surely those that it began with."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.numerics.rowspace import row_space
from attacks.start.twister import EQUATIONS

MOST_ROWS, MOST_WEIGHTS = 1024, 4_000_000  # that are looked at in one matrix
FLAT_TOPPED = 2.5  # a kurtosis between the uniform's, 1.8, and the normal's, 3
CUT_NORMAL = 2.15  # and between the uniform's and that of a normal cut at two deviations, 2.37
# In a weight's variance: of the start's, and of its low-rank part's.
UNSEEN_CHANGE, OWN_CHANGE = 0.02, 0.3


@dataclass(frozen=True)
class Signs:
    """`sureness` is each weight's distance from 0, with its sign, over how far it likely moved."""

    sureness: Tensor
    kurtosis: float

    @property
    def least(self) -> float:
        """That of the last sign which the equations need."""
        return float(self.sureness.abs().topk(EQUATIONS, sorted=False).values.min())


def without_change(weight: Tensor) -> Tensor:
    """The weight less its leading directions, under which a very small start may lie."""
    rows = weight.flatten(1)
    if min(rows.shape) < 64:
        return weight
    basis = row_space(rows[:MOST_ROWS], min(MOST_ROWS, *rows.shape) * 2 // 3).basis
    return (rows - rows @ basis.T @ basis).view_as(weight)


def sure_signs(weight: Tensor) -> list[Signs]:
    """Opinions that err in different places. The change's leading part shows what moved how far.

    The last distrusts the lowest weights: half precision wraps a uniform's highest round to there.
    """
    rows = weight.flatten(1)
    rows = rows[: min(MOST_ROWS, max(1, MOST_WEIGHTS // rows.shape[1]))]
    space = row_space(rows, min(rows.shape) // 2)
    shrink = (1 - (space.floor / space.strength) ** 2).sqrt()
    rest = rows - space.reduced * shrink @ space.basis
    moved, variance = (space.reduced @ space.basis).square(), rest.square().mean().clamp(min=1e-30)
    around = moved.mean(1, keepdim=True) * moved.mean(0) / moved.mean().clamp(min=1e-30)
    spread = (around + OWN_CHANGE * moved + UNSEEN_CHANGE * variance).sqrt()
    calm = spread <= spread.median()
    kurtosis = float(rest[calm].pow(4).mean() / rest[calm].square().mean() ** 2)
    bound = float((3 if kurtosis < FLAT_TOPPED else 9) * variance) ** 0.5
    stripped, plain = ((each.clamp(-bound, bound) / spread).flatten() for each in (rest, rows))
    both = torch.where(stripped.abs() < plain.abs(), stripped, plain) * (stripped * plain > 0)
    unwrapped = both.maximum(-((rest + bound).relu() / spread).flatten())
    return [Signs(each, kurtosis) for each in (both, stripped, unwrapped)]
