"""Putting the pieces of feature maps together, as in a jigsaw.

A piece is h and δ at one place of one image. Factorising finds the pieces long before the maps: it
leaves parts of a map shifted, split, or joined to another image's. The change's outer taps say
which piece lies beside which.
"""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.products import products
from attacks.stages.factorise import Factors, channel_metric

SAME = 0.5  # the cosine from which two pieces, less the mean one, are one piece
WEAKEST_LINK = 0.3  # where a sound one is 1
STEPS = ((0, 1), (1, 0), (1, 1), (1, -1))

Place = tuple[int, int]
Cluster = dict[Place, list[int]]


class Pieces(NamedTuple):
    """A row for each. `places` (count, 2) says where in its map it was found."""

    maps: Tensor
    deltas: Tensor
    places: Tensor

    @classmethod
    def of(cls, factors: Factors) -> "Pieces":
        maps, deltas = factors
        axes = (torch.arange(size, device=maps.device) for size in maps.shape[1:3])
        places = torch.cartesian_prod(*axes).repeat(len(maps), 1)
        return cls(maps.flatten(0, 2), deltas.flatten(0, 2), places)


def own_parts(rows: Tensor) -> Tensor:
    """Unit rows, less what they all share."""
    unit = F.normalize(rows, eps=1e-30)
    return F.normalize(unit - unit.mean(0)) * unit.any(1, keepdim=True)


def shared(first: Pieces, second: Pieces) -> Pieces:
    """The pieces that two independent starts both found, averaged.

    A piece bends to fit a wrong neighbour. Starts go wrong in different places, so this undoes it.
    """
    alike = products(own_parts(first.maps), own_parts(second.maps))
    likeness, twin = alike.max(1)
    kept = (likeness > SAME) & (
        alike.argmax(0)[twin] == torch.arange(len(twin), device=twin.device)
    )
    pairs = zip(first[:2], second[:2], strict=True)
    maps, deltas = ((one[kept] + other[twin[kept]]) / 2 for one, other in pairs)
    return Pieces(maps, deltas, first.places[kept])


def _links(change: Tensor, pieces: Pieces) -> Iterator[tuple[float, int, int, Place]]:
    """(strength, piece, its neighbour, the step to it), for pairs that choose each other."""
    units = (F.normalize(rows, eps=1e-30)[None, None] for rows in pieces[:2])
    maps, deltas = (products(each[0, 0], channel_metric(each)) for each in units)

    def through(down: int, across: int) -> Tensor:
        return products(products(deltas, change[:, :, 1 + down, 1 + across].T), maps)

    own = through(0, 0).diagonal().clamp(min=1e-20)
    own, numbers = own.maximum(0.3 * own.median()).sqrt(), torch.arange(len(own), device=own.device)
    for down, across in STEPS:
        both = (through(down, across) + through(-down, -across).T) / (2 * own * own[:, None])
        strength, other = both.fill_diagonal_(-1).max(1)
        kept = (both.argmax(0)[other] == numbers) & (strength > WEAKEST_LINK)
        for link in zip(*(each[kept].tolist() for each in (strength, numbers, other)), strict=True):
            yield link[0], link[1], link[2], (down, across)


def _clusters(change: Tensor, pieces: Pieces, sides: tuple[int, ...]) -> list[Cluster]:
    """Join by the strongest links first, unless the result is too large or at odds with itself."""
    unit = own_parts(pieces.maps).cpu()
    clusters: dict[int, Cluster] = {piece: {(0, 0): [piece]} for piece in range(len(unit))}
    homes = [(piece, 0, 0) for piece in range(len(unit))]
    for _, first, second, step in sorted(_links(change, pieces), reverse=True):
        (stays, *here), (moves, *there) = homes[first], homes[second]
        if stays == moves:
            continue
        down, across = (a + b - c for a, b, c in zip(here, step, there, strict=True))
        into = clusters[stays]
        moved = {(y + down, x + across): held for (y, x), held in clusters[moves].items()}
        extents = [max(axis) - min(axis) for axis in zip(*into, *moved, strict=True)]
        twice = [unit[into[at][0]] @ unit[held[0]] for at, held in moved.items() if at in into]
        if extents[0] >= sides[0] or extents[1] >= sides[1] or sum(twice) < SAME * len(twice):
            continue
        for at, held in moved.items():
            into.setdefault(at, []).extend(held)
            for piece in held:
                homes[piece] = (stays, *at)
        del clusters[moves]
    return sorted(clusters.values(), key=len, reverse=True)


def assemble(change: Tensor, pieces: Pieces, sides: tuple[int, ...], least: float) -> Factors:
    """The maps whose pieces fill at least this share of them, the fullest first. Holes are 0."""
    clusters = _clusters(change, pieces, sides) if len(pieces.maps) > 1 else []
    clusters = [each for each in clusters if len(each) >= max(2, least * sides[0] * sides[1])]
    found = Factors(*(rows.new_zeros(len(clusters), *sides, rows.shape[1]) for rows in pieces[:2]))
    places = pieces.places.tolist()

    def shift(cluster: Cluster, axis: int) -> int:
        """A map with room to move stays where most of its pieces were."""
        was = statistics.median_low(
            places[held[0]][axis] - at[axis] for at, held in cluster.items()
        )
        own = [at[axis] for at in cluster]
        return int(min(max(was, -min(own)), sides[axis] - 1 - max(own)))

    for index, cluster in enumerate(clusters):
        down, across = shift(cluster, 0), shift(cluster, 1)
        for (y, x), held in cluster.items():
            found.maps[index, y + down, x + across] = pieces.maps[held].sum(0)
            found.deltas[index, y + down, x + across] = pieces.deltas[held].mean(0)
    return found
