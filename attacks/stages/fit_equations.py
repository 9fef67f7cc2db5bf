"""Fitting images to the lower convolutions' own equations, which place each edge.

Their maps are too large to be read. But δ follows from the δ that was read above, through the
candidates' own gates, and then each change is linear in the candidates' maps.
"""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from attacks.equation.convolution import as_rows, solve_deltas, without_adam
from attacks.network.map_layers import MapLayer, Reader, backpropagate
from attacks.numerics.products import FixedMatrix
from attacks.stages.factorise import channel_metric
from attacks.stages.invert_maps import SoftNetwork
from attacks.stages.walk import Reading

REFRESH, REMEASURE = 8, 64  # steps between updates of δ, and of the whitening
RIDGE, MOST_ROWS = 0.1, 3000  # under each side's moments; and the places that they are taken from
PULL, FILLED = 0.1, 0.7  # δ is solved again, towards its guess, if the patches fill no more
WEIGHT = 12.0  # of each equation's log misfit, against that of one image's map


def _metric(rows: Tensor) -> Tensor:
    """The inverse of the columns' second moments."""
    rows = rows[torch.randperm(len(rows), device=rows.device)[:MOST_ROWS]]
    sizes = rows.square().mean(0).sqrt()
    sizes = sizes + 0.1 * sizes.mean() + 1e-30
    return channel_metric((rows / sizes)[None, None], RIDGE) / sizes / sizes[:, None]


class _Equation:
    """One change against Σ δ ⊗ patch(h), by their cosine with both sides whitened.

    That also fades out what batch statistics add to δ, which lies along the commonest patches.
    """

    def __init__(self, reader: Reader, change: Tensor, maps: Tensor, deltas: Tensor) -> None:
        self.shape, conv = change.shape, reader.conv
        self.geometry = conv.stride, conv.padding, conv.dilation
        some = maps[:: max(1, len(maps) * reader.places // MOST_ROWS)]
        self.left, self.right = _metric(as_rows(deltas)), FixedMatrix(_metric(reader.patches(some)))
        self.goal = self._white(change)
        self.goal /= (self.goal * change).sum().sqrt().clamp(min=1e-30)
        self.fitted = conv2d_weight(maps, self.shape, deltas, *self.geometry)

    def _white(self, change: Tensor) -> Tensor:
        return (self.left @ self.right.project(change)).view(self.shape)

    def begin_step(self) -> None:
        """The slope of log(1 − cosine²) at the last step's sum, so that one pass is enough."""
        white = self._white(self.fitted)
        size = (white * self.fitted).sum().sqrt().clamp(min=1e-30)
        cosine = ((self.goal * self.fitted).sum() / size).clamp(0.01, 0.999)
        self.cosine = cosine
        slope = (cosine * white / size - self.goal) * (2 * cosine / (1 - cosine**2) / size)
        self.slope = slope.contiguous(memory_format=torch.channels_last)
        self.fitted = torch.zeros_like(self.fitted)

    def loss(self, maps: Tensor, deltas: Tensor) -> Tensor:
        self.fitted += conv2d_weight(maps.detach(), self.shape, deltas, *self.geometry)
        return (maps * conv2d_input(maps.shape, self.slope, deltas, *self.geometry)).sum()


class Equations:
    """Those of every convolution that reads these `layers`. `readings` run from the top down."""

    def __init__(
        self, soft: SoftNetwork, readings: list[Reading], layers: list[MapLayer], adaptive: bool
    ) -> None:
        self.soft, self.readings, self.layers, self.adaptive = soft, readings, layers, adaptive
        self.readers = [
            (index, each) for index, layer in enumerate(layers) for each in layer.readers
        ]
        self.deltas: list[Tensor] = []
        self.equations: list[_Equation] = []

    def _factors(self, x: Tensor, part: slice) -> list[Tensor]:
        """Each layer's maps, then each reader's δ."""
        top = self.readings[0]
        own, *maps = self.soft.maps(x, [top.layer, *self.layers])
        read = top.maps[part]
        scale = read.square().sum((1, 2, 3), True) / (own * read).sum((1, 2, 3), True).clamp(
            min=1e-30
        )
        known = {each.layer.readers[0]: scale * each.deltas[part] for each in self.readings}
        wanted = [reader for _, reader in self.readers if reader not in known]
        found = backpropagate(self.soft.network, x, {}, known, wanted) if wanted else []
        known |= dict(zip(wanted, found, strict=True))
        return [*maps, *(known[reader] for _, reader in self.readers)]

    @torch.no_grad()
    def begin_step(self, images: Tensor, each: list[slice], step: int) -> None:
        if step % REFRESH == 0:
            rows = zip(*(self._factors(images[part], part) for part in each), strict=True)
            factors = [torch.cat(row).contiguous(memory_format=torch.channels_last) for row in rows]
            self.deltas = factors[len(self.layers) :]
            self.equations = self.equations if step % REMEASURE else []
            for number, (index, reader) in enumerate(self.readers):
                maps, deltas, change = factors[index], self.deltas[number], reader.change
                change = without_adam(reader, maps, deltas, False) if self.adaptive else change
                if len(maps) * reader.places < FILLED * change[0].numel():
                    deltas = self.deltas[number] = solve_deltas(reader, change, maps, deltas, PULL)
                if step % REMEASURE == 0:
                    self.equations.append(_Equation(reader, change, maps, deltas))
        for equation in self.equations:
            equation.begin_step()

    @property
    def doubt(self) -> float:
        """How little of the lowest change the candidates explain, from 0 to 1."""
        return 1 - float(self.equations[0].cosine)

    def loss(self, maps: list[Tensor], part: slice) -> Tensor:
        """A stand-in for these candidates' share."""
        rows = zip(self.readers, self.equations, self.deltas, strict=True)
        terms = [WEIGHT * each.loss(maps[index], deltas[part]) for (index, _), each, deltas in rows]
        return torch.stack(terms).sum()
