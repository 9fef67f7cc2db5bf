"""Walking down the network: each layer's maps give the gates, and so the δ, of the one below."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.feature_maps.equation import solve_deltas, solve_maps, without_adam
from attacks.feature_maps.layers import MapLayer, Reader, backpropagate, is_bottleneck
from attacks.feature_maps.reading.row_space import seen_by_taps
from attacks.network.gates import Stop, run

ROUNDS = 4  # of solving for the maps, then for δ: the errors of one layer then stay out of the next
PULL = {False: 0.03, True: 0.1}  # of δ towards its backpropagated value: by Adam?
EASY, HARD = 0.4, 1.3  # loads at which maps are read well, and still worth reading if larger
SHUT, OPEN = 0.2, 0.8  # in typical activations: between them a gate was open for part of training


@dataclass(frozen=True)
class Reading:
    """The maps at a layer, and δ at its first reader. An image's two have inverse scales."""

    layer: MapLayer
    maps: Tensor
    deltas: Tensor


def _gates(maps: Tensor) -> Tensor:
    unit = maps / maps.flatten(1).norm(dim=1).clamp(min=1e-30)[:, None, None, None]
    typical = (unit.square().sum((0, 2, 3)) / (unit > 0).sum((0, 2, 3)).clamp(min=1)).sqrt()
    return ((unit / (typical[:, None, None] + 1e-9) - SHUT) / (OPEN - SHUT)).clamp(0, 1)


def walk(
    network: nn.Module, x: Tensor, layers: list[MapLayer], maps: Tensor, adaptive: bool
) -> Iterator[Reading]:
    """`layers` run from the top down, and `maps` are the first one's. x is any batch that large."""
    gates: dict[int, Tensor] = {}
    known: dict[Reader, Tensor] = {}
    for layer in layers:
        readers, changes = layer.readers, [reader.change for reader in layer.readers]
        if known:
            guesses = backpropagate(network, x, gates, known, readers)
            sizes = layer.typical.square().mean((0, 2, 3), keepdim=True).sqrt()
            maps = (sizes + sizes.mean() / 2).expand(len(x), *layer.shape)
        else:
            first = [seen_by_taps(reader) for reader in readers] if adaptive else changes
            guesses = [
                solve_deltas(reader, change, maps, x.new_zeros(len(x), *reader.shape), PULL[False])
                for reader, change in zip(readers, first, strict=True)
            ]
        deltas = guesses
        for index in range(ROUNDS):
            if adaptive:
                pairs = zip(readers, deltas, strict=True)
                changes = [without_adam(each, maps, delta, index > 0) for each, delta in pairs]
            start = torch.zeros_like(maps) if known and not index else maps
            maps = solve_maps(layer, changes, deltas, start)
            deltas = [
                solve_deltas(reader, change, maps, guess, PULL[adaptive])
                for reader, change, guess in zip(readers, changes, guesses, strict=True)
            ]
        gates[layer.relu], known[readers[0]] = _gates(maps), deltas[0]
        yield Reading(layer, maps, deltas[0])


def climb(
    network: nn.Module, x: Tensor, layers: list[MapLayer], maps: Tensor
) -> tuple[int, Tensor]:
    """How many layers up the first one's block ends, and the maps there: δ must start at an end."""
    ends = (i for i, s in enumerate(layers[:2]) if is_bottleneck(network, x[:1], s.readers[0].cut))
    if not (up := next(ends, 0)):
        return 0, maps
    size, found = layers[0].typical.flatten(1).norm(dim=1).mean(), []

    def relu(k: int, z: Tensor) -> Tensor:
        if k == layers[up].relu:
            found.append(z.clamp(0))
            raise Stop
        return size * F.normalize(maps.flatten(1)).view_as(z) if k == layers[0].relu else z.clamp(0)

    run(network, x, relu)
    return up, found[0]


def lowest(layers: list[MapLayer], top: int, count: int) -> int:
    """The last layer on the way down whose maps can be read."""
    for low in range(top, 0, -1):
        below = layers[low - 1]
        most = HARD if below.shape[1] > layers[low].shape[1] else EASY
        if not below.bears(count, most):
            return low
    return 0
