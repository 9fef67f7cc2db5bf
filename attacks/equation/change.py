"""What training wrote into a dense layer, and what kind of optimiser wrote it."""

import torch
from torch import Tensor

from attacks.interface import Target
from attacks.network.structure import DenseLayer
from attacks.numerics.rowspace import RowSpace

# Adam moves every matrix about as far; SGD moves the last ten times as far as a wide one.
EVEN = 4.0
BUDGET_SHARE = 0.55  # of the budget, at most, is taken to be the number of images


def trained_change(target: Target, dense: DenseLayer) -> tuple[Tensor, Tensor | None]:
    """The equation's left side: the layer's weight and bias, less their known start, if any."""
    name = next(name for name, module in target.model.named_modules() if module is dense.layer)
    start = (
        dict(target.initial_model.get_submodule(name).named_parameters())
        if target.initial_model
        else {}
    )
    change = {
        key: (value - start.get(key, 0)).detach() for key, value in dense.layer.named_parameters()
    }
    return change["weight"], change.get("bias")


def _stride(change: Tensor) -> float:
    sizes = change.detach().abs().flatten()
    return float(sizes.kthvalue(max(1, int(0.9 * len(sizes)))).values)


def trained_adaptively(target: Target, change: Tensor) -> bool:
    """Whether each weight's steps were divided by its gradient's size, as Adam's are."""
    assert target.initial_model
    pairs = zip(target.model.parameters(), target.initial_model.parameters(), strict=True)
    strides = [_stride(now - then) for now, then in pairs if now.ndim > 1 and then.any()]
    return len(strides) > 1 and max(strides) < EVEN * _stride(change)


class Change:
    """weight = left · diag(strength) · basis."""

    def __init__(self, weight: Tensor, coarseness: float) -> None:
        self.coarseness = coarseness
        self.left, self.strength, self.basis = torch.linalg.svd(weight, full_matrices=False)

    def above(self, share: float) -> int:
        """How many directions are stronger than this share of the whole."""
        return max(1, int((self.strength > share * self.strength.norm()).sum()))

    def rank(self, share: float, target: Target) -> int:
        most = max(1, round(BUDGET_SHARE * target.max_candidates))
        return min(most, self.above(share * self.coarseness))

    def space(self, rank: int) -> RowSpace:
        strength = self.strength[:rank]
        return RowSpace(self.left[:, :rank] * strength, self.basis[:rank], strength, 0.0)
