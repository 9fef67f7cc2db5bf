"""What training wrote into a dense layer, and its spectrum."""

from typing import Any

import torch
from torch import Tensor

from attacks.interface import Target
from attacks.network.structure import DenseLayer
from attacks.numerics.rowspace import RowSpace

KNEE_REACH = 1.4  # a bend is measured between places this factor before and after it
LEAST_BEND = 0.1  # in logarithms


def trained_change(target: Target, dense: DenseLayer) -> tuple[Tensor, Tensor | None]:
    """The equation's left side: the layer's weight and bias, less their known start, if any."""
    name = next(name for name, module in target.model.named_modules() if module is dense.layer)
    weight, bias = dense.layer.weight, dense.layer.bias
    if target.initial_model:
        start: Any = target.initial_model.get_submodule(name)
        weight, bias = weight - start.weight, None if bias is None else bias - start.bias
    return weight.detach(), None if bias is None else bias.detach()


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
