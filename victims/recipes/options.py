"""The options of training, which every victim has, and what training gives."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    from torch import nn

MOST = 1e9  # of a rate or a size: its square still fits in float32
Center = Literal["train-mean"] | Annotated[float, Field(ge=-MOST, le=MOST)]
Optimizer = Literal["flow", "sgd", "adam", "adamw"]
# A plugin's victim may have a field of its own by one of these names. Training then leaves it be.
YIELDING = ("init", "scale", "epochs", "schedule", "dropout", "augment", "precision")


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


class Recipe(BaseModel):
    """docs/grids.md explains each option."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    center: Center = "train-mean"
    scale: float = Field(default=1.0, ge=1 / MOST, le=MOST)
    init: Literal["default", "secure"] = "default"
    optimizer: Optimizer = "flow"
    learning_rate: float | None = Field(default=None, gt=0, le=MOST)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=MOST)
    batch_size: int | None = Field(default=None, ge=1)
    max_steps: int = Field(default=50_000, ge=1, le=10**12)
    epochs: int | None = Field(default=None, ge=1, le=10**7)
    schedule: Literal["constant", "cosine"] = "constant"
    dropout: float = Field(default=0.0, ge=0, lt=1)
    augment: list[Literal["flip", "crop", "resized-crop"]] = []
    stop_loss: float = Field(default=1e-6, gt=0)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    dp_epsilon: float | None = Field(default=None, gt=0, le=MOST)
    dp_delta: float = Field(default=1e-5, gt=0, lt=1)
    dp_clip: float = Field(default=1.0, gt=0, le=MOST)
    weight_noise: float = Field(default=0.0, ge=0, le=MOST)
    prune: float = Field(default=0.0, ge=0, lt=1)
    quantize_bits: int | None = Field(default=None, ge=2, le=16)
    precision: Literal["float32", "float16", "bfloat16"] = "float32"

    @model_validator(mode="after")
    def _recipe_is_consistent(self) -> Self:
        if self.optimizer == "flow" and (self.momentum or self.batch_size or self.dp_epsilon):
            raise ValueError(
                'momentum, batch_size and dp_epsilon need optimizer = "sgd" or "adam": '
                '"flow" is plain full-batch descent'
            )
        recipe = effective(self)
        varied = recipe.schedule != "constant" or recipe.augment
        if self.optimizer == "flow" and (varied or recipe.epochs or recipe.dropout):
            raise ValueError(
                'epochs, schedule, dropout and augment need optimizer = "sgd", "adam" or "adamw"'
            )
        if self.dp_epsilon and (varied or recipe.epochs):
            raise ValueError("dp_epsilon takes max_steps, and no epochs, schedule or augment")
        if self.optimizer != "sgd" and self.momentum:
            raise ValueError('momentum needs optimizer = "sgd"')
        if self.dp_epsilon and self.center == "train-mean":
            raise ValueError("dp_epsilon needs a fixed center, such as 0.5: the mean is private")
        if self.dp_epsilon and "max_steps" not in self.model_fields_set:
            raise ValueError("dp_epsilon needs max_steps: the budget is spread over that many")
        return self


def effective(recipe: Recipe) -> Recipe:
    """The recipe, with the options that a plugin has taken for itself at their defaults."""
    foreign = [cls for cls in type(recipe).__mro__ if not cls.__module__.startswith("victims.")]
    taken = {name for cls in foreign for name in inspect.get_annotations(cls)} & set(YIELDING)
    return recipe.model_copy(update={name: Recipe.model_fields[name].default for name in taken})
