"""A victim's whole model: a fixed layer that centres raw pixels, and then its network."""

import copy

import torch
from torch import Tensor, nn

from victims.network import Architecture


class Center(nn.Module):
    """Subtracts a stored mean and divides by `scale`, so that a victim takes raw pixels."""

    mean: Tensor

    def __init__(self, mean: Tensor, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("mean", mean)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale


class Embedder(nn.Module):
    """A frozen first stage, whose outputs are `width` values less `mean`. Training runs it once."""

    width: int
    mean: Tensor


def _logit_count(num_classes: int) -> int:
    return 1 if num_classes == 2 else num_classes


def build_model(
    architecture: Architecture, input_shape: tuple[int, ...], num_classes: int, scale: float
) -> nn.Sequential:
    """Build an untrained model. Its mean is zero until training or stored weights set it."""
    layers = architecture.build(input_shape, _logit_count(num_classes))
    return nn.Sequential(Center(torch.zeros(input_shape), scale), layers)


def build_base_model(
    architecture: Architecture, model: nn.Module, num_classes: int
) -> nn.Module | None:
    """Build the public model that `model` was fine-tuned from, behind the same centring layer."""
    center = next(model.children())
    assert isinstance(center, Center)
    base = architecture.build_base(tuple(center.mean.shape), _logit_count(num_classes))
    if base is None:
        return None
    whole = nn.Sequential(copy.deepcopy(center), base)
    return whole.to(center.mean.device).eval().requires_grad_(False)
