"""What a victim is: an architecture to build, and a recipe given by its fields."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from victims.recipes.options import Recipe, TrainedVictim

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Cost:
    """Rough figures per training image on two laptop cores, for `run --dry-run`.

    `attacking` is the work of an attack's step, where the paper's MLP is 1.
    """

    training_seconds: float
    attacking: float


class Victim(Recipe, ABC):
    """Subclass this and write `build`. Every field is an option that a grid may set."""

    @abstractmethod
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A fresh network from centred inputs (N, *input_shape) to logits (N, outputs)."""

    def build_base(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module | None:
        """If `build` starts from a public model: that network, with zeros for all that is new."""
        return None

    def unsuited(self, input_shape: tuple[int, ...]) -> str | None:
        """Why this architecture cannot take such inputs, if it cannot."""
        return None

    def input_side(self) -> int | None:
        """The side that images are brought to before training, if not the dataset's own."""
        return None

    def estimate_cost(self, input_shape: tuple[int, ...]) -> Cost:
        """By default, that of a small convolutional network."""
        pixels = math.prod(input_shape[1:]) / 1024
        return Cost(training_seconds=pixels, attacking=7 * pixels)

    def train(self, images: Tensor, labels: Tensor, num_classes: int, seed: int) -> TrainedVictim:
        """Train on the device of `images`. With two classes there is one logit, for class 1."""
        from victims.recipes.training import train

        return train(self, self, images, labels, num_classes, seed)


V = TypeVar("V", bound=type[Victim])
REGISTERED: list[tuple[str, type[Victim]]] = []


def register(name: str) -> Callable[[V], V]:
    """Class decorator: make a victim available to grids as `name`."""

    def add(cls: V) -> V:
        if not (isinstance(cls, type) and issubclass(cls, Victim)):
            raise TypeError(f"victim {name!r} must be a subclass of victims.Victim")
        REGISTERED.append((name, cls))
        return cls

    return add
