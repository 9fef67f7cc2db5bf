"""Standard architectures, trained from scratch by Adam."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from victims.architectures.images import ImageVictim
from victims.architectures.names import known_to_timm
from victims.interface import register
from victims.recipes.options import Centering, Optimizer, Steps

if TYPE_CHECKING:
    from torch import nn


class StandardVictim(ImageVictim):
    """A victim that is trained by Adam until its loss is small."""

    optimizer: Optimizer = "adam"
    center: Centering = 0.5
    max_steps: Steps = 1000
    stop_loss: float = Field(default=1e-3, gt=0)


@register("resnet")
class ResNet(StandardVictim):
    """A small ResNet with batch normalisation: three stages of one block each."""

    channels: int = Field(default=16, ge=1, le=512)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from victims.architectures.layers import small_resnet

        return small_resnet(input_shape[0], self.channels, outputs)


@register("timm")
class Timm(StandardVictim):
    """Any timm architecture, trained from scratch; `resize` suits those with a fixed input."""

    architecture: str = "resnet10t"
    resize: int | None = Field(default=None, ge=8, le=1024)

    _check_architecture = field_validator("architecture")(known_to_timm)

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from victims.architectures.layers import untrained_timm_network

        return untrained_timm_network(self.architecture, input_shape, outputs, self.resize)
