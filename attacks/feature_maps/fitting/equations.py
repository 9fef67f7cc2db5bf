"""Fitting images to the lower convolutions' own equations, which place each edge.

Their maps are too large to be read. But δ follows from the δ that was read above, through the
candidates' own gates, and then each change is linear in the candidates' maps.
"""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from attacks.feature_maps.equation import as_rows, solve_deltas, undo_adam_scaling
from attacks.feature_maps.fitting.matching import SoftNetwork
from attacks.feature_maps.layers import MapLayer, Reader, backpropagate, is_bottleneck
from attacks.feature_maps.moments import channel_metric
from attacks.feature_maps.reading.descend import Reading
from attacks.feature_maps.tuning import Tuning
from attacks.numerics.products import FixedMatrix

DELTA_REFRESH = 12  # steps between updates of δ
WHITENING_REFRESH = 60  # and of the whitening
# Under each side's moments, after SGD (False) and after Adam (True), which adds white noise.
RIDGE = {False: 0.1, True: 1.0}
MOST_ROWS = 3000  # places that the moments are taken from
DELTA_PULL = 0.1  # towards its guess, when δ is solved again
MOST_FILLED = 0.7  # it is solved again if the patches fill no more of the row space than this
EQUATION_WEIGHT = 0.074  # of its log misfit, for each root of its number of weights
LEAST_MISFIT = 0.3  # a small equation can be fitted too well, and must not then outweigh the rest
FIRM_LOAD = 3.0  # up to which an equation holds the maps by itself
MOST_LOAD = 24.0  # past which it only adds noise
COARSE_FACTOR = 2  # maps are coarse if the first layer's side is more than so many times theirs
FEWEST_LAYERS = 5  # in the last round
MOST_LAYERS = 8
SHARED_LAYERS = 2  # between the last round and the one before


def _metric(rows: Tensor, ridge: float) -> Tensor:
    """The inverse of the columns' second moments."""
    rows = rows[torch.randperm(len(rows), device=rows.device)[:MOST_ROWS]]
    sizes = rows.square().mean(0).sqrt()
    sizes = sizes + 0.1 * sizes.mean() + 1e-30
    return channel_metric((rows / sizes)[None, None], ridge) / sizes / sizes[:, None]


class _Equation:
    """One change against Σ δ ⊗ patch(h), by their cosine with both sides whitened.

    That also fades out what batch statistics add to δ, which lies along the commonest patches.
    """

    def __init__(
        self, reader: Reader, change: Tensor, maps: Tensor, deltas: Tensor, ridge: float
    ) -> None:
        self.shape, conv = change.shape, reader.conv
        self.geometry = conv.stride, conv.padding, conv.dilation
        some = maps[:: max(1, len(maps) * reader.places // MOST_ROWS)]
        self.left = _metric(as_rows(deltas), ridge)
        self.right = FixedMatrix(_metric(reader.patches(some), ridge))
        self.goal = self._white(change)
        self.goal /= (self.goal * change).sum().sqrt().clamp(min=1e-30)
        self.weight = EQUATION_WEIGHT * change.numel() ** 0.5
        self.cosine = change.new_ones(())

    def _white(self, change: Tensor) -> Tensor:
        return (self.left @ self.right.project(change)).view(self.shape)

    @torch.no_grad()
    def slopes(self, maps: list[Tensor], deltas: list[Tensor]) -> list[Tensor]:
        """The gradient of log(1 − cosine²) with respect to each part's maps.

        The sum over all parts is taken anew, since the last step's would make the search swing.
        """
        pairs = list(zip(maps, deltas, strict=True))
        fitted = torch.zeros_like(self.goal)
        for each, delta in pairs:
            fitted += conv2d_weight(each, self.shape, delta, *self.geometry)
        white = self._white(fitted)
        size = (white * fitted).sum().sqrt().clamp(min=1e-30)
        self.cosine = cosine = ((self.goal * fitted).sum() / size).clamp(0.01, 0.999)
        rate = 2 * self.weight * cosine / (1 - cosine**2).clamp(min=LEAST_MISFIT) / size
        slope = _channels_last((cosine * white / size - self.goal) * rate)
        return [conv2d_input(each.shape, slope, delta, *self.geometry) for each, delta in pairs]


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def layers_to_fit(tuning: Tuning, readings: list[Reading]) -> list[list[MapLayer]]:
    """The layers for each round of fitting.

    The last round begins at the end of the lowest block with a firm equation, since higher ones
    add no detail. If the maps were not read so far down, a round before it bridges the gap.
    An overloaded 1×1 convolution holds δ so poorly that only coarse maps gain by such a bridge.
    """
    layers, count = tuning.layers, len(readings[0].maps)
    top, read = (layers.index(readings[end].layer) for end in (0, -1))
    coarse = layers[0].shape[1] > COARSE_FACTOR * layers[read].shape[1]
    firm = (
        index
        for index in range(FEWEST_LAYERS - 1, top)
        if (
            layers[index].load(count) <= FIRM_LOAD
            if coarse
            else layers[index].within_load(count, FIRM_LOAD)
        )
        and is_bottleneck(tuning.network, tuning.probes[:1], layers[index].readers[0].cut)
    )
    last = next(firm, top)
    spans = [(last + 1 - MOST_LAYERS, last)]
    if read > last:
        spans.insert(0, (last - SHARED_LAYERS, read))
    return [
        [
            *(each for each in layers[max(0, low) : high] if each.load(count) <= MOST_LOAD),
            layers[high],
        ]
        for low, high in spans
    ]


@torch.no_grad()
def scaled_deltas(
    soft: SoftNetwork, readings: list[Reading], images: Tensor, each: list[slice]
) -> dict[Reader, Tensor]:
    """The δ that were read, at the scale that goes with these images' own maps."""
    top = readings[0]
    own = torch.cat([soft.maps(images[part], [top.layer])[0] for part in each])
    overlap = (own * top.maps).sum((1, 2, 3), True).clamp(min=1e-30)
    scale = top.maps.square().sum((1, 2, 3), True) / overlap
    return {one.layer.readers[0]: scale * one.deltas for one in readings}


class Equations:
    """The equations of every convolution that reads these `layers`.

    δ is `known` at or above the last of them.
    """

    def __init__(
        self, soft: SoftNetwork, known: dict[Reader, Tensor], layers: list[MapLayer], adaptive: bool
    ) -> None:
        self.soft, self.known, self.layers, self.adaptive = soft, known, layers, adaptive
        self.readers = [
            (index, each) for index, layer in enumerate(layers) for each in layer.readers
        ]
        self.deltas: list[Tensor] = []
        self.equations: list[_Equation] = []

    def _passed(self, x: Tensor, each: list[slice], wanted: list[Reader]) -> dict[Reader, Tensor]:
        """δ at the wanted readers, passed down from where it is known through the gates of x."""
        missing = [reader for reader in wanted if reader not in self.known]
        rows = [
            backpropagate(
                self.soft.network, x[part], {}, {k: v[part] for k, v in self.known.items()}, missing
            )
            for part in (each if missing else ())
        ]
        found = self.known | dict(
            zip(missing, map(torch.cat, zip(*rows, strict=True)), strict=True)
        )
        return {reader: _channels_last(found[reader]) for reader in wanted}

    @torch.no_grad()
    def _refresh(self, x: Tensor, maps: list[list[Tensor]], each: list[slice], anew: bool) -> None:
        """Update δ from the images x; and, if `anew`, each equation's whitening too."""
        passed = self._passed(x, each, [reader for _, reader in self.readers])
        self.deltas, last = list(passed.values()), self.layers[-1].readers[0]
        if last not in self.known:  # fixed now, while the images still have the maps above it
            self.known = {last: passed[last]}
        if anew:
            self.equations = []
        for number, (index, reader) in enumerate(self.readers):
            solvable = len(x) * reader.places < MOST_FILLED * reader.change[0].numel()
            if not (anew or solvable):
                continue
            own = torch.cat(maps[index])
            deltas = self.deltas[number]
            change = reader.change
            change = undo_adam_scaling(reader, own, deltas, False) if self.adaptive else change
            if solvable:
                deltas = self.deltas[number] = solve_deltas(reader, change, own, deltas, DELTA_PULL)
                if reader in self.known:
                    self.known[reader] = deltas
            if anew:
                self.equations.append(_Equation(reader, change, own, deltas, RIDGE[self.adaptive]))

    @property
    def unexplained(self) -> float:
        """How little of the largest change the candidates explain, from 0 to 1."""
        return 1 - float(max(self.equations, key=lambda each: each.weight).cosine)

    def loss(self, images: Tensor, each: list[slice], step: int) -> Tensor:
        """A scalar whose gradient is that of the equations' misfit. Its value means nothing."""
        by_part = [self.soft.maps(images[part], self.layers) for part in each]
        maps = [list(layer) for layer in zip(*by_part, strict=True)]
        if step % DELTA_REFRESH == 0:
            self._refresh(images.detach(), maps, each, step % WHITENING_REFRESH == 0)
        total = images.new_zeros(())
        for (index, _), equation, deltas in zip(
            self.readers, self.equations, self.deltas, strict=True
        ):
            slopes = equation.slopes(maps[index], [deltas[part] for part in each])
            for own, slope in zip(maps[index], slopes, strict=True):
                total = total + (own * slope).sum()
        return total
