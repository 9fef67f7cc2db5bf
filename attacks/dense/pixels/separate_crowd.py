"""Separating photographs that outnumber the directions of their span.

Each is then only near the span: its best match there is about half other photographs, which fill
its flat places. Hundreds of free coordinates can make a mixture look as uneven as that. So a source
is judged in three ways at once: by its colours from place to place, by its spectrum, and by how few
neurons it was written to. There are more sources than directions, and they are shaken and averaged.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.frequencies import Frequencies
from attacks.dense.pixels.separate import flattened
from attacks.numerics.products import FixedMatrix, identity, products
from attacks.numerics.ranking import leaders

SOURCES_PER_DIRECTION = (1.0, 1.5, 2.2)  # in each third of the steps: more are purer, and slower
PLACE_POOLING = (2, 1.2)  # the stride and the reach of "local", among pixels
FREQUENCY_POOLING = (4, 3.0)  # and among frequencies
ENERGY_FLOOR = 0.1  # of the mean energy: what the other photographs leave everywhere
NEURON_FLOOR = 0.2  # the same among neurons
COLOUR_SHARING = 0.7  # how much of a frequency's energy the colours share
NEURON_WEIGHT = 4.0  # at the end, against a pixel's; early on it slows the search
JITTER = 0.05  # in the log-determinant that keeps the sources apart
STEP = 2.4
MOMENTUM = 0.9
LONGEST_STEP = 0.6
TEMPERATURE = 0.15  # of the noise in each step, as a share of the posterior's
AVERAGING = 0.05  # each step's share in a source's running mean
SAME_SOURCE = 0.9  # the correlation of two sources that are one
CHUNK = 64  # sources whose planes stay in cache
YIELD_EVERY = 40  # steps

Pair = list[Tensor]  # matrices that act down and across


def _both_ways(pair: Pair, planes: Tensor) -> Tensor:
    """Apply one matrix down and one across planes (..., H, W, m).

    With the sources last, these are a few large products.
    """
    down, across = pair
    return across @ (down @ planes.flatten(-2)).unflatten(-1, planes.shape[-2:])


def _pooling(like: Tensor, stride: int, reach: float) -> tuple[Pair, Pair]:
    """Matrices that take local means onto a coarser grid, and those that spread them back."""
    pair = []
    for size in like.shape[-2:]:
        count = max(1, size // stride)
        centres = (torch.arange(count, device=like.device) + 0.5) * size / count - 0.5
        gaps = centres[:, None] - torch.arange(size, device=like.device)
        pair.append((-((gaps / reach) ** 2) / 2).softmax(1))
    return pair, [each.T * each.shape[1] / len(each) for each in pair]


def _invert(matrices: Tensor) -> Tensor:
    """Invert positive definite matrices (C, C, ...) in place. Returns their log-determinants."""
    total = torch.zeros_like(matrices[0, 0])
    for index in range(len(matrices)):
        column = matrices[:, index].clone()
        matrices[:, index], matrices[index, index] = 0, 1
        row = matrices[index] / column[index]
        matrices.addcmul_(column[:, None], row, value=-1)[index] = row
        total += column[index].log()
    return total


class _Evenness:
    """The mean logarithm of local energy, for sources (C, H, W, m) whose mean square is 1."""

    def __init__(self, planes: Tensor) -> None:
        self.cosines = Frequencies(planes.shape[1:], planes.device).axes[1:]
        self.places, self.frequencies = (
            _pooling(planes, *each) for each in (PLACE_POOLING, FREQUENCY_POOLING)
        )

    def _by_place(self, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean log-determinant of the colours' local covariance, with slope and curvature."""
        pool, spread = self.places
        colours = len(sources)
        pairs = list(combinations_with_replacement(range(colours), 2))
        local = sources.new_empty(colours, colours, *map(len, pool), sources.shape[-1])
        for a, b in pairs:
            local[a, b] = local[b, a] = _both_ways(pool, sources[a] * sources[b]) + ENERGY_FLOOR * (
                a == b
            )
        value = _invert(local).mean((0, 1)) / colours
        slope = torch.zeros_like(sources)
        for a, b in pairs:
            weights = _both_ways(spread, local[a, b])
            for one, other in {(a, b), (b, a)}:
                slope[one].addcmul_(weights, sources[other])
        return value, slope, local.diagonal().mean((0, 1, 3))

    def _by_frequency(self, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean logarithm of the spectrum's local energy, its slope and its curvature."""
        pool, spread = self.frequencies
        spectrum = _both_ways(self.cosines, sources)
        energy = _both_ways(pool, spectrum.square())
        energy = energy.lerp(energy.mean(0), COLOUR_SHARING) + ENERGY_FLOOR
        weights = energy.reciprocal()
        spectrum *= _both_ways(spread, weights.lerp(weights.mean(0), COLOUR_SHARING))
        slope = _both_ways([each.T for each in self.cosines], spectrum)
        return energy.log().mean((0, 1, 2)), slope, weights.mean((0, 1, 2))

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The sum of both for sources (m, C, H, W), each scaled as if it had no floor."""
        sources = rows.flatten(1).T.contiguous().view(*rows.shape[1:], -1)
        value, slope, curvature = self._by_place(sources)
        more, steeper, sharper = self._by_frequency(sources)
        first, second = (1 / (each * sources).mean((0, 1, 2)) for each in (slope, steeper))
        slope = slope.mul_(first).addcmul_(steeper, second)
        return value + more, slope.flatten(0, 2).T, curvature * first + sharper * second


def separate_crowd(
    atoms: Tensor, written: Tensor, steps: Iterable[int], count: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield weights (m, rank) that turn the atoms into photographs, the least even first.

    The change is `written` (neurons, rank) · `atoms` (rank, C, H, W). With the weights comes how
    much each source was written to each neuron, (m, neurons). Signs and scales are arbitrary. It
    yields every few steps, and last at the end.
    """
    planes, whitener = flattened(atoms)
    rank = len(atoms)
    size = planes[0].numel()
    evenness = _Evenness(planes)
    neurons = F.normalize(written @ torch.linalg.inv(whitener))
    # Along these axes the neurons' term has one curvature each, and they differ a thousandfold.
    _, stiffness, axes = torch.linalg.svd(neurons, full_matrices=False)
    whitener = axes @ whitener
    to_neurons = FixedMatrix(axes @ neurons.T)
    white = FixedMatrix(torch.tensordot(whitener, planes, 1) * size**0.5)
    mixing = velocity = mean = whitener[:0]
    for step in steps:
        wanted = round(rank * SOURCES_PER_DIRECTION[len(SOURCES_PER_DIRECTION) * step // count])
        if wanted > len(mixing):
            fresh = F.normalize(torch.randn(wanted - len(mixing), rank, device=atoms.device))
            mixing = torch.cat([mixing, fresh])
            mean = torch.cat([mean, fresh])
            velocity = torch.cat([velocity, 0 * fresh])
        parts = zip(*map(evenness, white.combine(mixing).split(CHUNK)), strict=True)
        value, slope, curvature = map(torch.cat, parts)

        signal = to_neurons.combine(mixing)
        weight = NEURON_WEIGHT * (step / count) ** 2
        energy = signal.square().mean(1, keepdim=True)
        pull = signal / (signal.square() + NEURON_FLOOR * energy)
        pull -= signal * (pull * signal).mean(1, keepdim=True) / energy
        slope = (white.project(slope) + weight * to_neurons.project(pull)) / size
        gram = products(mixing.T, mixing.T) * rank / len(mixing) + JITTER * identity(axes)
        slope -= products(mixing, torch.cholesky_inverse(torch.linalg.cholesky_ex(gram).L))
        slope -= (slope * mixing).sum(1, keepdim=True) * mixing

        rate = STEP / (curvature[:, None] - 0.5 + 1.5 * weight * stiffness**2 / (energy * size))
        noise = (2 * (1 - MOMENTUM) * TEMPERATURE / size * rate).sqrt() * torch.randn_like(mixing)
        velocity = MOMENTUM * velocity + rate * slope + noise
        velocity *= (LONGEST_STEP / velocity.norm(dim=1, keepdim=True)).clamp(max=1)
        mixing = F.normalize(mixing - velocity)
        mean.lerp_(mixing, AVERAGING)
        if (count - 1 - step) % YIELD_EVERY == 0:
            unit = F.normalize(mean)
            distinct = leaders((unit @ unit.T).abs() > SAME_SOURCE, -value).unique()
            best = unit[distinct[value[distinct].argsort()][:rank]]
            yield best @ whitener, to_neurons.combine(best).abs()
