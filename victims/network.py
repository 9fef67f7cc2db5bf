"""The network half of a victim: what builds it, and what it is once trained."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn


class Architecture(ABC):
    """Builds a victim's layers. It knows nothing of how they are trained."""

    @abstractmethod
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        """Return a fresh network from centred inputs (N, *input_shape) to logits (N, outputs)."""

    def build_base(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module | None:
        """Return the public model that `build` starts from, if any, with zeros for what is new."""
        return None


@dataclass(frozen=True)
class TrainedVictim:
    """A trained model, which takes raw pixels, and how its training went."""

    model: nn.Module
    initial_model: nn.Module
    input_shape: tuple[int, ...]
    num_classes: int
    loss: float
    converged: bool
    steps: int
    seconds: float
    epsilon: float | None = None
    base_model: nn.Module | None = None
