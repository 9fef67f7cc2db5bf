"""Feature maps past a convolution's row limit, with their number unknown.

Each generation factorises the change twice, keeps the pieces that both runs found, and assembles
them. The next begins from those maps, with room for more. The first two starts are independent, so
what they share is evidence. Weak maps are sought in what the others leave unexplained.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.reading.assemble import Pieces, assemble, shared
from attacks.feature_maps.reading.factorise import Factors, evened, factorise, fresh
from attacks.feature_maps.reading.positions import own_parts
from attacks.interface import Target, part_of
from attacks.numerics.products import products
from attacks.numerics.ranking import leaders
from attacks.options import SHARES, Effort

SPARE = 10  # maps beyond the row limit that the first generation has room for
MOST_LOAD, GROWTH = 0.4, 1.8  # a factor's unknowns over the equations; and the step towards that
FIRST_ROUNDS, ROUNDS, LAST_ROUNDS, GENERATIONS = 24, 10, 8, 12
# Of a map's places: to be kept, and to be kept at the end; on average, to look beneath those maps
# for more, and to be done.
LEAST_FILLED, FRAGMENT, SETTLED, WHOLE = 0.15, 0.35, 0.8, 0.95
ROOMY = 1.2  # the least room, over the number of maps so far
STALLED, PATIENCE = 1.02, 2  # so many generations that add no more pieces than this end the search
HOPELESS = 0.06  # of the pieces: if fewer are assembled, the runs have only found noise
LEFT = 0.1  # of the change: if the maps leave less, what is left is mostly their own errors
SAME_MAP = 0.6  # a map drifts in training, and spare room fills with its stages


def most_maps(change: Tensor, sides: tuple[int, ...]) -> int:
    return int(MOST_LOAD * 9 * min(change.shape[:2]) / math.prod(sides))


def _with_room(change: Tensor, found: Factors, count: int) -> Factors:
    """The maps so far, with noise in their holes and in the rest of the room."""
    maps, deltas = fresh(change, count, found.maps.shape[1:3])
    if kept := min(count, len(found.maps)):
        maps *= found.maps.square().mean().sqrt() / 2
        maps[:kept] = found.maps[:kept].where(found.maps[:kept].any(3, True), maps[:kept])
        deltas[:kept] = found.deltas[:kept]
    return Factors(maps, deltas)


def _distinct(found: Factors) -> Factors:
    unit = own_parts(found.maps.flatten(0, 2)).view(len(found.maps), -1)
    unit, sizes = F.normalize(unit), found.maps.flatten(1).norm(dim=1)
    leader = leaders(unit @ unit.T > SAME_MAP, sizes)
    kept = leader.unique()
    return Factors(
        torch.zeros_like(found.maps).index_add_(0, leader, found.maps)[kept], found.deltas[kept]
    )


def _agreement(maps: Tensor, starts: list[tuple[Pieces, Pieces]]) -> Tensor:
    """For each map, how nearly its pieces are in both of two independent starts."""
    own = own_parts(maps.flatten(0, 2))
    alike = [
        torch.stack([products(own, own_parts(each.maps)).amax(1) for each in pair]).amin(0)
        for pair in starts
    ]
    return torch.stack(alike).amax(0).view(len(maps), -1).mean(1).clamp(0, 1)


def _twice(
    target: Target, change: Tensor, found: Factors, room: int, rounds: int
) -> tuple[Pieces, Pieces]:
    first, second = (
        Pieces.of(factorise(change, _with_room(change, found, room), steps, rounds))
        for steps in (target.steps(rounds, 0, 0.5), target.steps(rounds, 0.5, 1))
    )
    return first, second


def _unexplained(change: Tensor, maps: Tensor) -> Tensor:
    patches = F.unfold(maps.permute(0, 3, 1, 2), 3, padding=1).transpose(1, 2).flatten(0, 1)
    basis, rows = torch.linalg.qr(patches.T).Q, change.flatten(1)
    return (rows - rows @ basis @ basis.T).view_as(change)


def _filled(found: Factors) -> Tensor:
    """For each map, the share of its places that hold a piece."""
    return found.maps.any(3).float().mean((1, 2))


def _torn(whole: Factors, later: Factors) -> bool:
    """Spare room draws pieces out of whole maps. Has it done so, and found no map of its own?"""
    before, after = _filled(whole), _filled(later).sort(descending=True).values
    lost = after[: len(before)].sum() < before.sum()
    return bool(lost and not (after[len(before) :] >= SETTLED).any())


def evolve(
    options: Effort, target: Target, change: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor] | None:
    """The maps (n, C, H, W), each of unknown scale, and their agreement; or None if too many.

    `examples` are the same layer's maps of any images.
    """
    examples, sides = examples.permute(0, 2, 3, 1), examples.shape[2:]
    (change, sizes), places, most = evened(change), math.prod(sides), most_maps(change, sides)
    nothing = fresh(change, 0, sides)
    room, found, whole = min(most, len(change) // places + SPARE), nothing, nothing
    starts: list[tuple[Pieces, Pieces]] = []
    length, best, stalls = max(1.0, SHARES[options.effort]), 0, 0
    for generation in range(round(length * GENERATIONS)):
        part = part_of(target, 1 - 0.7**generation, 1 - 0.7 ** (generation + 1))
        before = len(found.maps)
        pair = _twice(part, change, found, room, ROUNDS if before else FIRST_ROUNDS)
        starts = starts if before else [pair]
        found = assemble(change, shared(*pair), examples, LEAST_FILLED)
        if found.maps.any(3).sum() < HOPELESS * room * places:
            if room == most:
                return None
            room, found = round(GROWTH * room), nothing
            room = most if ROOMY * room > most else room
            continue
        found = _distinct(found)
        count, filled = len(found.maps), float(found.maps.any(3).float().mean())
        whole = found if filled >= WHOLE else whole
        stalled = found.maps.any(3).sum() < STALLED * best
        if stalled and filled >= SETTLED and count < most:
            rest, spare = _unexplained(change, found.maps), min(most - count, SPARE)
            if rest.square().sum() > LEFT * change.square().sum():
                starts.append(_twice(part_of(part, 1, 1), rest, nothing, spare, FIRST_ROUNDS))
                more = assemble(rest, shared(*starts[-1]), examples, LEAST_FILLED)
                found = _distinct(Factors(*map(torch.cat, zip(found, more, strict=True))))
        held = int(found.maps.any(3).sum())
        best, stalls = max(best, held), stalls + 1 if held < STALLED * best else 0
        if stalls >= (1 if filled >= WHOLE and len(found.maps) <= count else PATIENCE):
            break
        room = min(most, max(room, round(ROOMY * len(found.maps))))
    found = whole if _torn(whole, found) else found
    shares = _filled(found)
    if not (shares >= SETTLED).any():  # scraps, which noise gives too
        return None
    found = Factors(found.maps[shares >= FRAGMENT], found.deltas[shares >= FRAGMENT])
    last = _with_room(change, found, len(found.maps))
    maps = factorise(change, last, range(LAST_ROUNDS), LAST_ROUNDS, fading=True).maps
    return maps.permute(0, 3, 1, 2) * sizes, _agreement(maps, starts)
