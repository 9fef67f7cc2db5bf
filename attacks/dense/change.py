"""What training wrote into a dense layer, and what kind of optimiser wrote it."""

import torch
from torch import Tensor

from attacks.interface import Target
from attacks.network.structure import DenseLayer
from attacks.numerics.rowspace import RowSpace

# Adam moves all matrices alike, to within this factor; SGD moves the last one ten times as far as a
# wide one.
ADAM_STRIDE_RATIO = 4.0
SGD_GROWTH_RATIO = 4.0  # SGD adds as much to each layer's squared norm, to within this factor
KNEE_REACH = 1.4  # a bend is measured between places this factor before and after it
LEAST_BEND = 0.1  # in logarithms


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
    """How far the weights moved: the 90th percentile of the change's sizes."""
    sizes = change.detach().abs().flatten()
    return float(sizes.kthvalue(max(1, int(0.9 * len(sizes)))).values)


def trained_adaptively(target: Target, change: Tensor) -> bool:
    """Whether each weight's steps were divided by its gradient's size, as Adam's are."""
    assert target.initial_model
    pairs = zip(target.model.parameters(), target.initial_model.parameters(), strict=True)
    matrices = [(now, then) for now, then in pairs if now.ndim > 1 and then.any()]
    if len(matrices) < 2 or max(_stride(a - b) for a, b in matrices) >= ADAM_STRIDE_RATIO * _stride(
        change
    ):
        return False
    growth = torch.stack([now.square().sum() - then.square().sum() for now, then in matrices])
    return not bool(growth.max() < SGD_GROWTH_RATIO * growth.min())


class ChangeSpectrum:
    """The singular value decomposition of a change: weight = left · diag(strength) · basis."""

    def __init__(self, weight: Tensor, coarseness: float) -> None:
        self.coarseness = coarseness
        self.left, self.strength, self.basis = torch.linalg.svd(weight, full_matrices=False)

    def above(self, share: float) -> int:
        """How many directions are stronger than this share of the whole."""
        return max(1, int((self.strength > self.coarseness * share * self.strength.norm()).sum()))

    def knee(self, most: int, classes: int) -> int:
        """The rank at which the spectrum bends from a steep fall to a slow one, or else `most`."""
        places = torch.arange(1, most + 1, device=self.strength.device)
        ends = ((places / KNEE_REACH).long(), (places * KNEE_REACH).long())
        before, after = (self.strength[end.clamp(max=len(self.strength) - 1)] for end in ends)
        here = self.strength[places.clamp(max=len(self.strength) - 1)]
        bend = (before * after / here**2).log() * (places > 2 * classes)
        return int(places[bend.argmax()]) if bend.max() > LEAST_BEND else most

    def space(self, rank: int) -> RowSpace:
        """The row space of the strongest `rank` directions."""
        strength = self.strength[:rank]
        return RowSpace(self.left[:, :rank] * strength, self.basis[:rank], strength, 0.0)
