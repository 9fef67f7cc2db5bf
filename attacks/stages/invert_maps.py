"""From maps to images: match the maps, then fit the lower convolutions' own equations."""

from collections.abc import Callable, Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from attacks.equation.convolution import as_rows, row_sizes, solve_deltas
from attacks.network.gates import SoftPooling, SoftRelu, Stop, run
from attacks.network.map_layers import MapLayer, backpropagate
from attacks.network.midway import folded
from attacks.stages.walk import Reading

SHARPNESS, POOLING = 4.0, 0.7  # of the gates' gradient, per deviation; how soft max pooling's is
MAP_RIDGE = {False: 0.1, True: 0.5}  # against whitening the channels' noise up: by Adam?
EQUATION_RIDGE, PULL, REFRESH = 1.0, 0.1, 10
RARE = 0.02  # of the mean square: the floor under a channel's size, which Adam has hidden


def _per_deviation(z: Tensor) -> Tensor:
    return SHARPNESS / (z.std((0, *range(2, z.ndim)), keepdim=True) + 1e-6)


class SoftNetwork:
    """The network's maps, with gates and pooling that pass a gradient where they are shut."""

    def __init__(self, network: nn.Module, probes: Tensor) -> None:
        self.network, self.fast = network, folded(network, probes[:2])
        self.sharpness: dict[int, Tensor] = {}

        def measure(k: int, z: Tensor) -> Tensor:
            self.sharpness[k] = _per_deviation(z)
            return z.clamp(0)

        run(self.fast, probes, measure)

    def maps(self, x: Tensor, layers: Collection[MapLayer]) -> list[Tensor]:
        found, last = {}, max(layer.relu for layer in layers)

        def relu(k: int, z: Tensor) -> Tensor:
            found[k] = SoftRelu.apply(z, lambda z: (z * self.sharpness[k]).sigmoid_())
            if k == last:
                raise Stop
            return found[k]

        with SoftPooling(POOLING):
            run(self.fast, x.contiguous(memory_format=torch.channels_last), relu)
        return [found[layer.relu] for layer in layers]


def _whitener(maps: Tensor, ridge: float) -> Tensor:
    rows = as_rows(maps)
    sizes = rows.square().mean(0).sqrt()
    sizes = sizes + 0.3 * sizes.mean() + 1e-30
    rows = (rows - 0.7 * rows.mean(0)) / sizes
    energy, axes = torch.linalg.eigh(rows.T @ rows)
    return axes * (energy / energy.mean().clamp(min=1e-30) + ridge).rsqrt() / sizes[:, None]


def likeness(reading: Reading, adaptive: bool) -> Callable[[Tensor], Tensor]:
    """From maps to each one's cosine with the map that was read, with the channels whitened."""

    def comparable(maps: Tensor) -> Tensor:
        maps = maps / torch.linalg.vector_norm(maps, dim=(1, 2, 3), keepdim=True).clamp(min=1e-20)
        if not adaptive:
            return maps
        sizes = maps.square().mean((0, 2, 3), keepdim=True)
        return maps * (sizes + RARE * sizes.mean() + 1e-30).rsqrt()

    whitener = _whitener(comparable(reading.maps), MAP_RIDGE[adaptive])

    def unit(maps: Tensor) -> Tensor:
        return F.normalize((as_rows(comparable(maps)) @ whitener).view(len(maps), -1))

    goal = unit(reading.maps)
    return lambda maps: (unit(maps) * goal).sum(1)


class Equations:
    """The mean log residual of some layers' changes, with δ from the candidates' own gates."""

    def __init__(self, soft: SoftNetwork, top: Reading, lower: list[MapLayer]) -> None:
        self.soft, self.top, self.layers = soft, top, [top.layer, *lower]
        self.parts: list[tuple[Tensor, Tensor, Tensor]] = []

    @torch.no_grad()
    def _refresh(self, x: Tensor, maps: list[Tensor]) -> None:
        readers, read, gates = [layer.readers[0] for layer in self.layers], self.top.maps, {}

        def relu(k: int, z: Tensor) -> Tensor:
            if k == readers[0].cut:
                raise Stop
            gates[k] = (z * _per_deviation(z)).sigmoid()
            return z.clamp(0)

        overlap = (maps[0] * read).sum((1, 2, 3), keepdim=True).clamp(min=1e-30)
        guesses = [self.top.deltas * read.square().sum((1, 2, 3), keepdim=True) / overlap]
        if readers[1:]:
            run(self.soft.network, x, relu)
            known = {readers[0]: guesses[0]}
            guesses += backpropagate(self.soft.network, x, gates, known, readers[1:])
        self.parts = []
        for reader, own, guess in zip(readers, maps, guesses, strict=True):
            deltas = solve_deltas(reader, reader.change, own, guess, PULL)
            whitener, sizes = _whitener(own, EQUATION_RIDGE), row_sizes(reader.change)
            goal = torch.einsum("oikl,ij->ojkl", reader.change / sizes[..., None], whitener)
            self.parts.append((deltas / sizes / goal.norm(), whitener, goal / goal.norm()))

    def loss(self, x: Tensor, step: int) -> Tensor:
        """A stand-in that has the residual's gradient, and spares autograd a second derivative."""
        maps, terms = self.soft.maps(x, self.layers), []
        if step % REFRESH == 0:
            self._refresh(x.detach(), [each.detach() for each in maps])
        for layer, own, (deltas, whitener, goal) in zip(self.layers, maps, self.parts, strict=True):
            conv = layer.readers[0].conv
            geometry = deltas, conv.stride, conv.padding, conv.dilation
            white = (own.permute(0, 2, 3, 1) @ whitener).permute(0, 3, 1, 2)
            error = conv2d_weight(white.detach(), goal.shape, *geometry) - goal
            slope = conv2d_input(white.shape, 2 * error / error.square().sum(), *geometry)
            terms.append((white * slope).sum())
        return len(x) * torch.stack(terms).mean()
