"""What fine-tuning did to a network's convolutions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from attacks.feature_maps.layers import MapLayer, capacity, find_map_layers
from attacks.feature_maps.training_state import during_training
from attacks.interface import Target
from attacks.network.start import decayed
from attacks.network.structure import smooth_noise

PROBES, PROBE_VALUES = 12, 2**19  # smooth images that show the maps' sizes; fewer if they are large
UNCHANGED = 1e-6  # a relative change that is only rounding
BOUNDED, EVEN = 5.0, 3.0  # Adam's changes have a lower kurtosis, and differ less between layers


@dataclass(frozen=True)
class Tuning:
    """`network` is as it was during training, and `centred` says that it used batch statistics."""

    network: nn.Module
    layers: list[MapLayer]
    centred: bool
    probes: Tensor

    @property
    def top(self) -> int:
        """The layer that can hold the most images."""
        return max(range(len(self.layers)), key=lambda index: capacity(self.layers[index]))

    @property
    def adaptive(self) -> bool:
        change = self.layers[self.top].readers[0].change
        sizes = [layer.readers[0].change.square().mean().sqrt() for layer in self.layers]
        return bool(
            (change / sizes[self.top]).pow(4).mean() < BOUNDED and max(sizes) < EVEN * min(sizes)
        )


@torch.no_grad()
def read_tuning(target: Target) -> Tuning | None:
    """None if no wide convolution on maps has left its `start`, which is the decayed base."""
    base = target.base_model or target.initial_model
    assert base
    start, _ = decayed(target.model, base)
    network, centred = during_training(target.model, base)
    changes: dict[nn.Module, Tensor] = {}
    for name, conv in network.named_modules():
        if isinstance(conv, nn.Conv2d) and conv.groups == 1 and type(conv.padding) is tuple:
            now, then = (each.get_parameter(f"{name}.weight") for each in (target.model, start))
            if (now - then).norm() > UNCHANGED * now.norm():
                changes[conv] = now - then
    probes = smooth_noise(
        target, max(2, min(PROBES, PROBE_VALUES // math.prod(target.input_shape))), 8
    )
    layers = find_map_layers(network, changes, probes) if changes else []
    return (
        Tuning(network, layers, centred, probes)
        if max(map(capacity, layers), default=0) >= 2
        else None
    )
