"""The options of training, which every victim that is trained here has."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

MAX_VALUE = 1e9  # of a rate or a size: its square still fits in float32

Centering = Literal["train-mean"] | Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]
Scale = Annotated[float, Field(ge=1 / MAX_VALUE, le=MAX_VALUE)]
Optimizer = Literal["flow", "sgd", "adam", "adamw"]
Steps = Annotated[int, Field(ge=1, le=10**12)]
Epochs = Annotated[int, Field(ge=1, le=10**7)]
Augmentation = Literal["flip", "crop", "resized-crop"]


class Recipe(BaseModel):
    """How a victim is trained."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    center: Centering = "train-mean"
    scale: Scale = 1.0
    init: Literal["default", "secure"] = "default"
    optimizer: Optimizer = "flow"
    learning_rate: float | None = Field(default=None, gt=0, le=MAX_VALUE)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=MAX_VALUE)
    batch_size: int | None = Field(default=None, ge=1)
    max_steps: Steps = 50_000
    epochs: Epochs | None = None
    schedule: Literal["constant", "cosine"] = "constant"
    dropout: float = Field(default=0.0, ge=0, lt=1)
    augment: list[Augmentation] = []
    stop_loss: float = Field(default=1e-6, gt=0)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    dp_epsilon: float | None = Field(default=None, gt=0, le=MAX_VALUE)
    dp_delta: float = Field(default=1e-5, gt=0, lt=1)
    dp_clip: float = Field(default=1.0, gt=0, le=MAX_VALUE)
    weight_noise: float = Field(default=0.0, ge=0, le=MAX_VALUE)
    prune: float = Field(default=0.0, ge=0, lt=1)
    quantize_bits: int | None = Field(default=None, ge=2, le=16)
    precision: Literal["float32", "float16", "bfloat16"] = "float32"

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        """Refuse a value that training cannot use, which a subclass's own field may allow.

        `init` may be anything, since a network may offer ways to start of its own.
        """
        for name in Recipe.model_fields:
            value = getattr(self, name)
            try:
                if name != "init":
                    _option_type(name).validate_python(value)
            except ValidationError as error:
                raise ValueError(
                    f"{name} is a training option, and cannot be {value!r} "
                    f"({error.errors()[0]['msg']}). Rename the field if it means something else"
                ) from None
        return self

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        """Refuse an option that the chosen kind of training would ignore."""
        uses_epoch_options = self.epochs or self.augment or self.schedule != "constant"
        if self.optimizer == "flow" and (self.momentum or self.batch_size or self.dp_epsilon):
            raise ValueError(
                'momentum, batch_size and dp_epsilon need optimizer = "sgd" or "adam": '
                '"flow" is plain full-batch descent'
            )
        if self.optimizer == "flow" and (uses_epoch_options or self.dropout):
            raise ValueError(
                'epochs, schedule, dropout and augment need optimizer = "sgd", "adam" or "adamw"'
            )
        if self.dp_epsilon and uses_epoch_options:
            raise ValueError("dp_epsilon takes max_steps, and no epochs, schedule or augment")
        if self.optimizer != "sgd" and self.momentum:
            raise ValueError('momentum needs optimizer = "sgd"')
        if self.dp_epsilon and self.center == "train-mean":
            raise ValueError("dp_epsilon needs a fixed center, such as 0.5: the mean is private")
        if self.dp_epsilon and "max_steps" not in self.model_fields_set:
            raise ValueError("dp_epsilon needs max_steps: the budget is spread over that many")
        return self


@cache
def _option_type(name: str) -> TypeAdapter[Any]:
    field = Recipe.model_fields[name]
    constrained: Any = Annotated[field.annotation, Field(), *field.metadata]
    return TypeAdapter(constrained)
