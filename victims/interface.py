"""What a victim is: an architecture to build, and a recipe given by its fields."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    from torch import Tensor, nn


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


class Victim(BaseModel, ABC):
    """Subclass this and write `build`. Every field is an option that a grid may set."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    center: Literal["train-mean"] | float = "train-mean"
    optimizer: Literal["flow", "sgd", "adam"] = "flow"
    learning_rate: float | None = Field(default=None, gt=0)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    batch_size: int | None = Field(default=None, ge=1)
    max_steps: int = Field(default=50_000, ge=1)
    stop_loss: float = Field(default=1e-6, gt=0)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    dp_epsilon: float | None = Field(default=None, gt=0)
    dp_delta: float = Field(default=1e-5, gt=0, lt=1)
    dp_clip: float = Field(default=1.0, gt=0)
    weight_noise: float = Field(default=0.0, ge=0)
    prune: float = Field(default=0.0, ge=0, lt=1)
    quantize_bits: int | None = Field(default=None, ge=2, le=16)

    @model_validator(mode="after")
    def _recipe_is_consistent(self) -> Self:
        if self.optimizer == "flow" and (self.momentum or self.batch_size or self.dp_epsilon):
            raise ValueError(
                'momentum, batch_size and dp_epsilon need optimizer = "sgd" or "adam": '
                '"flow" is plain full-batch descent'
            )
        if self.optimizer == "adam" and self.momentum:
            raise ValueError('momentum needs optimizer = "sgd"')
        if self.dp_epsilon and self.center == "train-mean":
            raise ValueError("dp_epsilon needs a fixed center, such as 0.5: the mean is private")
        if self.dp_epsilon and "max_steps" not in self.model_fields_set:
            raise ValueError("dp_epsilon needs max_steps: the budget is spread over that many")
        return self

    @abstractmethod
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        """A fresh network from centred inputs (N, *input_shape) to logits (N, outputs)."""

    def unsuited(self, input_shape: tuple[int, ...]) -> str | None:
        """Why this architecture cannot take such inputs, if it cannot."""
        return None

    def train(self, images: Tensor, labels: Tensor, num_classes: int, seed: int) -> TrainedVictim:
        """Train on the device of `images`. With two classes there is one logit, for class 1."""
        from victims.training import train

        return train(self, images, labels, num_classes, seed)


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
