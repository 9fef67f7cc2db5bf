"""Putting the pieces of feature maps together, as in a jigsaw.

A piece is h and δ at one place of one image. Factorising finds the pieces long before the maps: it
leaves parts of a map shifted, split, or joined to another image's. The change's outer taps say
which piece lies beside which.
"""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.moments import channel_metric
from attacks.feature_maps.reading.factorise import Factors
from attacks.feature_maps.reading.positions import own_parts, place_scores, places_of
from attacks.numerics.products import products

SAME_PIECE = 0.5  # the cosine from which two pieces, less the mean one, are one piece
WEAKEST_LINK = 0.6  # where a true link is 1
# The links along a join may average so many median deviations under the median link; those between
# wrong neighbours are weaker than true ones, though not zero.
WEAKEST_SEAM = 2.8
MOST_JOIN_COST = 5.0  # in nats: how much less likely a join may make its parts' best places
GAP_COST = 1.0  # in nats: what leaving a gap in a map must gain
STAYING_BONUS = 0.05  # in nats: for the place at which a piece was found
NEIGHBOUR_STEPS = ((0, 1), (1, 0), (1, 1), (1, -1))  # down and across

Place = tuple[int, int]


class Pieces(NamedTuple):
    """Pieces of h and δ, one row for each. `places` (count, 2) says where each was found."""

    maps: Tensor
    deltas: Tensor
    places: Tensor

    @classmethod
    def of(cls, factors: Factors) -> "Pieces":
        """Every place of the factors as a piece."""
        maps, deltas = factors
        return cls(maps.flatten(0, 2), deltas.flatten(0, 2), places_of(maps))


def common_pieces(first: Pieces, second: Pieces) -> Pieces:
    """The pieces that two independent starts both found, averaged.

    Factorising distorts a piece that it put beside a wrong neighbour. Two starts make that mistake
    in different places, so their average is nearer to the truth.
    """
    alike = products(own_parts(first.maps), own_parts(second.maps))
    likeness, twin = alike.max(1)
    kept = (likeness > SAME_PIECE) & (
        alike.argmax(0)[twin] == torch.arange(len(twin), device=twin.device)
    )
    pairs = zip(first[:2], second[:2], strict=True)
    maps, deltas = ((one[kept] + other[twin[kept]]) / 2 for one, other in pairs)
    return Pieces(maps, deltas, first.places[kept])


def _links(change: Tensor, pieces: Pieces) -> dict[Place, Tensor]:
    """For each step, how strongly each piece (a row) has each other one that step away."""
    units = (F.normalize(rows, eps=1e-30)[None, None] for rows in pieces[:2])
    maps, deltas = (products(each[0, 0], channel_metric(each)) for each in units)

    def through(down: int, across: int) -> Tensor:
        return products(products(deltas, change[:, :, 1 + down, 1 + across].T), maps)

    own = through(0, 0).diagonal().clamp(min=1e-20)
    own = own.maximum(0.3 * own.median()).sqrt()
    both = {
        (y, x): (through(y, x) + through(-y, -x).T) / (2 * own * own[:, None])
        for y, x in NEIGHBOUR_STEPS
    }
    return {step: each.fill_diagonal_(-1).cpu() for step, each in both.items()}


def _mutual(links: dict[Place, Tensor]) -> Iterator[tuple[float, int, int, Place]]:
    """Yield (strength, piece, neighbour, step) for pairs that are each other's strongest link."""
    for step, both in links.items():
        strength, other = both.max(1)
        numbers = torch.arange(len(both), device="cpu")
        kept = (both.argmax(0)[other] == numbers) & (strength > WEAKEST_LINK)
        for link in zip(*(each[kept].tolist() for each in (strength, numbers, other)), strict=True):
            yield link[0], link[1], link[2], step


class _Cluster(NamedTuple):
    """Pieces that have been joined.

    `held` lists the pieces at each place, relative to an origin. `scores` (2, side) is the log
    chance of each row and column of the map for that origin.
    """

    held: dict[Place, list[int]]
    scores: Tensor

    def moved(self, down: int, across: int) -> "_Cluster":
        """The same cluster, with its pieces shifted from the origin by this step."""
        held = {(y + down, x + across): each for (y, x), each in self.held.items()}
        axes = zip(self.scores, (down, across), strict=True)
        side = self.scores.shape[1]
        padded = [F.pad(row, (2 * side,) * 2, value=-math.inf)[2 * side + by :] for row, by in axes]
        return _Cluster(held, torch.stack([row[:side] for row in padded]))

    @property
    def score(self) -> float:
        return float(self.scores.amax(1).sum())


def _clusters(change: Tensor, pieces: Pieces, scores: Tensor) -> list[_Cluster]:
    """The pieces joined into clusters, the largest first.

    The strongest links are taken first, unless the places or the seam speak against them.
    """
    unit = own_parts(pieces.maps).cpu()
    links = _links(change, pieces)
    clusters = {piece: _Cluster({(0, 0): [piece]}, own) for piece, own in enumerate(scores)}
    homes = [(piece, 0, 0) for piece in clusters]
    mutual = sorted(_mutual(links), reverse=True)
    usual = statistics.median([link[0] for link in mutual] or [1])
    spread = statistics.median([abs(link[0] - usual) for link in mutual] or [0])
    weakest = usual - WEAKEST_SEAM * spread
    around = {step: each.numpy() for step, each in links.items()}
    around |= {(-y, -x): each.T for (y, x), each in around.items()}

    def fit_together(into: dict[Place, list[int]], moved: dict[Place, list[int]]) -> bool:
        """Whether two clusters hold the same pieces where they overlap, or else link well."""
        if twice := [unit[into[at][0]] @ unit[held[0]] for at, held in moved.items() if at in into]:
            return bool(sum(twice) >= SAME_PIECE * len(twice))
        seam = [
            strengths[held[0], into[y + down, x + across][0]]
            for (y, x), held in moved.items()
            for (down, across), strengths in around.items()
            if (y + down, x + across) in into
        ]
        return statistics.fmean(seam) >= weakest

    for _, first, second, step in mutual:
        (stays, *here), (moves, *there) = homes[first], homes[second]
        if stays == moves:
            continue
        into, other = clusters[stays], clusters[moves]
        moved = other.moved(*(a + b - c for a, b, c in zip(here, step, there, strict=True)))
        joined = _Cluster(into.held, into.scores + moved.scores)
        if into.score + other.score - joined.score > MOST_JOIN_COST or not fit_together(
            into.held, moved.held
        ):
            continue
        for at, held in moved.held.items():
            joined.held.setdefault(at, []).extend(held)
            for piece in held:
                homes[piece] = (stays, *at)
        clusters[stays] = joined
        del clusters[moves]
    return sorted(clusters.values(), key=lambda each: len(each.held), reverse=True)


def _placed(lines: list[int], scores: Tensor) -> list[int]:
    """The likeliest rows, or columns, of a cluster's pieces in their map.

    `scores` is (pieces, side). Where two lines are alike, a run may leave one out. So a gap may
    open, for the next run to fill.
    """
    own = torch.tensor(lines, device="cpu") - min(lines)
    last = int(own.max())
    ways = [
        (own + start + (own > cut), GAP_COST if cut < last else 0.0)
        for cut in range(last + 1)
        for start in range(scores.shape[1] - last - (cut < last))
    ]
    best = max(ways, key=lambda way: float(scores.gather(1, way[0][:, None]).sum()) - way[1])
    return best[0].tolist()


def assemble(change: Tensor, pieces: Pieces, examples: Tensor, least: float) -> Factors:
    """The maps whose pieces fill at least this share of them, the fullest first. Holes are 0.

    `examples` (count, H, W, C) are the same layer's maps of any images.
    """
    sides, scores = examples.shape[1:3], place_scores(pieces.maps, examples)
    scores = (scores + STAYING_BONUS * F.one_hot(pieces.places, max(sides))).cpu()
    clusters = _clusters(change, pieces, scores) if len(pieces.maps) > 1 else []
    clusters = [each for each in clusters if len(each.held) >= max(2, least * sides.numel())]
    found = Factors(*(rows.new_zeros(len(clusters), *sides, rows.shape[1]) for rows in pieces[:2]))
    for index, cluster in enumerate(clusters):
        own = scores[[held[0] for held in cluster.held.values()]]
        axes = (_placed([at[k] for at in cluster.held], own[:, k, : sides[k]]) for k in (0, 1))
        for y, x, held in zip(*axes, cluster.held.values(), strict=True):
            found.maps[index, y, x] = pieces.maps[held].sum(0)
            found.deltas[index, y, x] = pieces.deltas[held].mean(0)
    return found
