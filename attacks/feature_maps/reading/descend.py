"""Reading the layers below: each layer's maps give the gates, and so the δ, of the next."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.feature_maps.backward import backpropagate
from attacks.feature_maps.equation import solve_deltas, solve_maps, undo_adam_scaling
from attacks.feature_maps.layers import MapLayer, Reader, is_bottleneck
from attacks.feature_maps.reading.row_space import undo_tap_scaling
from attacks.network.gates import Stop, run_with_relus

ROUNDS = 4  # of solving for the maps, then for δ: the errors of one layer then stay out of the next
# Towards its backpropagated value, after SGD (False) and after Adam (True).
DELTA_PULL = {False: 0.03, True: 0.1}
EASY_LOAD = 0.4  # up to which maps are read well
HARD_LOAD = 1.3  # up to which larger maps are still worth reading
GATE_SHUT = 0.2  # in typical activations: below this a gate was always shut
GATE_OPEN = 0.8  # and above this, always open


@dataclass(frozen=True)
class Reading:
    """The maps (n, C, H, W) that were read at a layer, and δ at its first reader.

    A map can be scaled up and its δ down, so neither scale is known.
    """

    layer: MapLayer
    maps: Tensor
    deltas: Tensor


def _gates(maps: Tensor) -> Tensor:
    """For each value of the maps, the share of training for which its ReLU was open."""
    unit = maps / maps.flatten(1).norm(dim=1).clamp(min=1e-30)[:, None, None, None]
    typical = (unit.square().sum((0, 2, 3)) / (unit > 0).sum((0, 2, 3)).clamp(min=1)).sqrt()
    return ((unit / (typical[:, None, None] + 1e-9) - GATE_SHUT) / (GATE_OPEN - GATE_SHUT)).clamp(
        0, 1
    )


def descend_layers(
    network: nn.Module, x: Tensor, layers: list[MapLayer], maps: Tensor, adaptive: bool
) -> Iterator[Reading]:
    """Yield each layer's maps and δ, for `layers` from the top down.

    `maps` (n, C, H, W) are the first layer's, and x is any batch of n inputs.
    """
    gates: dict[int, Tensor] = {}
    known: dict[Reader, Tensor] = {}
    for layer in layers:
        readers, changes = layer.readers, [reader.change for reader in layer.readers]
        if known:
            guesses = backpropagate(network, x, gates, known, lambda at, *_: known[at], readers)
            sizes = layer.typical.square().mean((0, 2, 3), keepdim=True).sqrt()
            maps = (sizes + sizes.mean() / 2).expand(len(x), *layer.shape)
        else:
            first = [undo_tap_scaling(reader) for reader in readers] if adaptive else changes
            guesses = [
                solve_deltas(
                    reader, change, maps, x.new_zeros(len(x), *reader.shape), DELTA_PULL[False]
                )
                for reader, change in zip(readers, first, strict=True)
            ]
        deltas = guesses
        for index in range(ROUNDS):
            if adaptive:
                pairs = zip(readers, deltas, strict=True)
                changes = [undo_adam_scaling(each, maps, delta, index > 0) for each, delta in pairs]
            start = torch.zeros_like(maps) if known and not index else maps
            maps = solve_maps(layer, changes, deltas, start)
            deltas = [
                solve_deltas(reader, change, maps, guess, DELTA_PULL[adaptive])
                for reader, change, guess in zip(readers, changes, guesses, strict=True)
            ]
        gates[layer.relu], known[readers[0]] = _gates(maps), deltas[0]
        yield Reading(layer, maps, deltas[0])


def maps_at_block_end(
    network: nn.Module, x: Tensor, layers: list[MapLayer], maps: Tensor
) -> tuple[int, Tensor]:
    """How many layers up the first one's block ends, and the maps there.

    δ can be passed down only from the end of a block, where no shortcut goes round it.
    """
    ends = (i for i, s in enumerate(layers[:2]) if is_bottleneck(network, x[:1], s.readers[0].cut))
    if not (up := next(ends, 0)):
        return 0, maps
    size, found = layers[0].typical.flatten(1).norm(dim=1).mean(), []

    def relu(k: int, z: Tensor) -> Tensor:
        if k == layers[up].relu:
            found.append(z.clamp(0))
            raise Stop
        return size * F.normalize(maps.flatten(1)).view_as(z) if k == layers[0].relu else z.clamp(0)

    run_with_relus(network, x, relu)
    return up, found[0]


def lowest_readable(layers: list[MapLayer], top: int, count: int) -> int:
    """The index of the lowest layer, from `top` down, at which `count` maps can be read."""
    for low in range(top, 0, -1):
        below = layers[low - 1]
        most = HARD_LOAD if below.shape[1] > layers[low].shape[1] else EASY_LOAD
        if not below.within_load(count, most):
            return low
    return 0
