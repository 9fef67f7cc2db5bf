"""Victims built and trained as most people do it: PyTorch's start, a fixed mean, mini-batches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from victims.architectures import ImageVictim
from victims.architectures.names import HUB, pretrained
from victims.interface import Cost, register
from victims.recipes.options import Center, Optimizer

if TYPE_CHECKING:
    from torch import nn

    from victims.recipes.tuning import Tunable

QUERIES_AND_VALUES = ("query", "value", "q_proj", "v_proj")  # what peft adapts in a transformer


class EverydayVictim(ImageVictim):
    """Its rate, momentum and decay default to what is usual with the chosen optimiser."""

    usual: ClassVar[dict[str, dict[str, Any]]] = {
        "sgd": {"learning_rate": 0.01, "momentum": 0.9, "weight_decay": 5e-4},
        "adam": {"learning_rate": 1e-3},
        "adamw": {"learning_rate": 1e-3, "weight_decay": 0.01},
        "flow": {"batch_size": None, "epochs": None},
    }
    center: Center = 0.5
    scale: float = Field(default=0.5, ge=1e-9, le=1e9)
    optimizer: Optimizer = "sgd"
    batch_size: int | None = Field(default=10, ge=1)
    epochs: int | None = Field(default=30, ge=1, le=10**7)

    @model_validator(mode="before")
    @classmethod
    def _with_usual_values(cls, given: Any) -> Any:
        stepped = {"epochs": None} if "max_steps" in given or "dp_epsilon" in given else {}
        frozen = {"batch_norm": "frozen"} if given.get("tune") == "head" else {}
        return cls.usual.get(str(given.get("optimizer", "sgd")), {}) | stepped | frozen | given


@register("mlp-everyday")
class MlpEveryday(EverydayVictim):
    """d-512-256-k with biases, trained for 30 epochs by SGD with momentum and weight decay."""

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from torch import nn

        first = nn.Linear(math.prod(input_shape), 512)
        rest = nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, outputs)
        return nn.Sequential(nn.Flatten(), first, *rest)

    def unsuited(self, input_shape: tuple[int, ...]) -> str | None:
        return None

    def estimate_cost(self, input_shape: tuple[int, ...]) -> Cost:
        return Cost(training_seconds=0.001 * (self.epochs or 30), attacking=0.6)


@register("convnet")
class Convnet(EverydayVictim):
    """Two convolutions with max pooling, then 256-k, trained as mlp-everyday is for 40 epochs."""

    epochs: int | None = Field(default=40, ge=1, le=10**7)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from torch import nn

        colours, height, width = input_shape
        return nn.Sequential(
            *(nn.Conv2d(colours, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(64 * (height // 4) * (width // 4), 256), nn.ReLU()),
            nn.Linear(256, outputs),
        )

    def estimate_cost(self, input_shape: tuple[int, ...]) -> Cost:
        pixels = math.prod(input_shape[1:]) / 1024
        return Cost(training_seconds=0.002 * pixels * (self.epochs or 40), attacking=10 * pixels)


@register("finetune")
class Finetune(EverydayVictim):
    """A pretrained timm or Hugging Face model (a download), fine-tuned under a new head."""

    usual: ClassVar[dict[str, dict[str, Any]]] = EverydayVictim.usual | {
        "sgd": {"learning_rate": 1e-3, "momentum": 0.9},
        "adam": {"learning_rate": 1e-4},
        "adamw": {"learning_rate": 1e-4},
    }
    center: Center = 0.45
    scale: float = Field(default=0.225, ge=1e-9, le=1e9)
    architecture: str = "resnet18.a1_in1k"
    size: int | None = Field(default=None, ge=11, le=224)
    resize: int = Field(default=64, ge=8, le=1024)
    tune: Literal["all", "head", "lora"] = "all"
    batch_norm: Literal["train", "frozen"] = "train"

    _check = field_validator("architecture")(pretrained)

    @model_validator(mode="before")
    @classmethod
    def _sees_its_size(cls, given: Any) -> Any:
        size = given.get("size")
        return {"resize": size} | given if isinstance(size, int) and 11 <= size <= 224 else given

    def input_side(self) -> int | None:
        return self.size

    @field_validator("tune")
    @classmethod
    def _has_peft(cls, tune: str) -> str:
        from importlib.util import find_spec

        if tune == "lora" and not find_spec("peft"):
            raise ValueError('it needs peft: install the extra, as in pip install ".[hf]"')
        return tune

    def build(self, input_shape: tuple[int, ...], outputs: int) -> Tunable:
        from victims.architectures.huggingface import HuggingFaceClassifier
        from victims.architectures.layers import timm_model
        from victims.recipes.tuning import Tunable

        name, frozen = self.architecture.removeprefix(HUB), self.batch_norm == "frozen"
        if name != self.architecture:
            network = HuggingFaceClassifier(name, outputs)
            return Tunable(network, self.resize, self.tune, frozen, QUERIES_AND_VALUES)
        network = timm_model(name, self.resize, pretrained=True, num_classes=outputs)
        return Tunable(network, self.resize, self.tune, frozen)

    def build_base(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module | None:
        base = self.build(input_shape, outputs)
        for parameter in base.network.get_classifier().parameters():
            parameter.data.zero_()
        return base

    def estimate_cost(self, input_shape: tuple[int, ...]) -> Cost:
        area = (self.resize / 64) ** 2
        return Cost(training_seconds=0.03 * area * (self.epochs or 30), attacking=150 * area)
