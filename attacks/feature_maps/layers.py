"""The feature maps that a network's convolutions read, found by running it."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.network.gates import run_with_relus

SHARPNESS = 4.0
MOST_POINTWISE_LOAD = 1.0  # past this load, patches that do not overlap give only noise


def gate_sharpness(z: Tensor) -> Tensor:
    """A soft gate's sharpness for each channel of z, in inverse deviations of that channel."""
    return SHARPNESS / (z.std((0, *range(2, z.ndim)), keepdim=True) + 1e-6)


@dataclass(frozen=True, eq=False)
class Reader:
    """A convolution that reads a layer's maps, with its `change` and its output's `shape`.

    Its output, times `gain`, enters the ReLU numbered `cut`.
    """

    conv: Any
    change: Tensor
    shape: torch.Size
    cut: int
    gain: Tensor

    def patches(self, maps: Tensor) -> Tensor:
        """The patches that it reads in maps (n, C, H, W), as (n·places, C·taps)."""
        conv = self.conv
        unfolded = F.unfold(maps, conv.kernel_size, conv.dilation, conv.padding, conv.stride)
        return unfolded.transpose(1, 2).flatten(0, 1)

    @property
    def places(self) -> int:
        """The number of places in its output."""
        return self.shape[1] * self.shape[2]

    def filled(self, count: int) -> float:
        """The patches in `count` maps, over the length of one: past 1 they fill the row space."""
        return count * self.places / self.change[0].numel()


@dataclass(frozen=True, eq=False)
class MapLayer:
    """The output of the ReLU numbered `relu`. `typical` is its value for some smooth noise."""

    relu: int
    typical: Tensor
    readers: list[Reader]

    @property
    def shape(self) -> torch.Size:
        return self.typical.shape[1:]

    def load(self, count: int) -> float:
        """The unknowns of one channel in `count` maps, over the equations that the readers give."""
        equations = sum(reader.change[:, 0].numel() for reader in self.readers)
        return count * self.shape[1] * self.shape[2] / equations

    def within_load(self, count: int, load: float) -> bool:
        """Whether so many maps are within this load. A 1×1 convolution has a limit of its own."""
        return self.load(count) <= (
            MOST_POINTWISE_LOAD if self.readers[0].change.shape[2] == 1 else load
        )


@torch.enable_grad()
def find_map_layers(
    network: nn.Module, changes: dict[nn.Module, Tensor], probes: Tensor
) -> list[MapLayer]:
    """The layers of maps that the changed convolutions read, in the order that they run.

    Each has its widest reader first.
    """
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    calls: list[tuple[nn.Module, Tensor, Tensor, int]] = []

    def relu(_: int, z: Tensor) -> Tensor:
        inputs.append(z)
        outputs.append(z.clamp(min=0))
        return outputs[-1]

    with contextlib.ExitStack() as hooks:
        for conv in changes:
            hooks.enter_context(
                conv.register_forward_hook(lambda m, i, o: calls.append((m, i[0], o, len(inputs))))
            )
        run_with_relus(network, probes.clone().requires_grad_(), relu)
    layers = []
    for number, maps in enumerate(outputs):
        readers = []
        for conv, read, written, cut in calls:
            if read is maps and cut < len(inputs) and inputs[cut].shape == written.shape:
                (gain,) = torch.autograd.grad(
                    inputs[cut].sum(), written, retain_graph=True, materialize_grads=True
                )
                reader = Reader(conv, changes[conv], written.shape[1:], cut, gain[0, :, :1, :1])
                if gain.any():
                    readers.append(reader)
        if readers:
            readers.sort(key=lambda reader: -reader.change[0, 0].numel())
            layers.append(MapLayer(number, maps.detach(), readers))
    return layers


@torch.enable_grad()
def is_bottleneck(network: nn.Module, x: Tensor, cut: int) -> bool:
    """Whether every path from the input to the output passes this ReLU."""
    logits = run_with_relus(
        network, x.clone().requires_grad_(), lambda k, z: (z.detach() if k == cut else z).clamp(0)
    )
    return not logits.requires_grad


def capacity(layer: MapLayer) -> float:
    """How many images' patches its row space can hold; 0 if the patches do not overlap."""
    reader = layer.readers[0]
    overlap = reader.change[0, 0].numel() > 1 and reader.shape[1:] == layer.shape[1:]
    return min(reader.change.flatten(1).shape) / reader.places if overlap else 0.0
