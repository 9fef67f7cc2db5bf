"""The feature maps of more images than a convolution's row space holds, in unknown number.

Each pass factorises the change twice, keeps the pieces that both runs found, and assembles them.
The next begins from those maps, with room for more. The first two starts are independent, so what
they share is evidence. Weak maps are sought in what the others leave unexplained.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.reading.assemble import Pieces, assemble, common_pieces
from attacks.feature_maps.reading.factorise import Factors, equalised, factorise, random_factors
from attacks.feature_maps.reading.positions import own_parts
from attacks.interface import Target, part_of
from attacks.numerics.products import products
from attacks.numerics.ranking import leaders
from attacks.options import EFFORT_FACTORS, Effort

SPARE_MAPS = 10  # the first pass has room for so many more than the row space holds
MOST_LOAD = 0.4  # a factor's unknowns over the equations
ROOM_GROWTH = 1.8  # after a pass that found nothing
FIRST_ROUNDS = 24  # of factorising, from a random start
LATER_ROUNDS = 10  # from the maps so far
LAST_ROUNDS = 8
PASSES = 12
LEAST_FILLED = 0.15  # the share of its places that a map must fill to be kept
LEAST_FILLED_AT_END = 0.35
SETTLED_FILL = 0.8  # from this mean share on, more maps are sought in what these leave
WHOLE_FILL = 0.95  # and from this one on, the maps are done
LEAST_ROOM = 1.2  # over the number of maps so far
LEAST_PROGRESS = 1.02  # a pass that multiplies the pieces by less has stalled
PATIENCE = 2  # so many stalled passes end the search
LEAST_ASSEMBLED = 0.06  # of the pieces: with fewer, the runs have only found noise
LEAST_UNEXPLAINED = 0.1  # of the change: if the maps leave less, that is mostly their own errors
SAME_MAP = 0.6  # a map drifts in training, and spare room fills with its stages


def most_maps(change: Tensor, sides: tuple[int, ...]) -> int:
    """The most maps with these sides that can be read from a 3×3 convolution's change."""
    return int(MOST_LOAD * 9 * min(change.shape[:2]) / math.prod(sides))


def _with_room(change: Tensor, found: Factors, count: int) -> Factors:
    """The maps so far, with noise in their holes and in the rest of the room."""
    maps, deltas = random_factors(change, count, found.maps.shape[1:3])
    if kept := min(count, len(found.maps)):
        maps *= found.maps.square().mean().sqrt() / 2
        maps[:kept] = found.maps[:kept].where(found.maps[:kept].any(3, True), maps[:kept])
        deltas[:kept] = found.deltas[:kept]
    return Factors(maps, deltas)


def _distinct(found: Factors) -> Factors:
    """The maps, with those that repeat each other summed into one."""
    unit = own_parts(found.maps.flatten(0, 2)).view(len(found.maps), -1)
    unit = F.normalize(unit)
    sizes = found.maps.flatten(1).norm(dim=1)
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


def _factorise_twice(
    target: Target, change: Tensor, found: Factors, room: int, rounds: int
) -> tuple[Pieces, Pieces]:
    """The pieces of two factorisations, each from the maps `found` and its own noise."""
    first, second = (
        Pieces.of(factorise(change, _with_room(change, found, room), steps, rounds))
        for steps in (target.steps(rounds, 0, 0.5), target.steps(rounds, 0.5, 1))
    )
    return first, second


def _unexplained(change: Tensor, maps: Tensor) -> Tensor:
    """The change, less its part along the patches of these maps (n, H, W, C)."""
    patches = F.unfold(maps.permute(0, 3, 1, 2), 3, padding=1).transpose(1, 2).flatten(0, 1)
    basis = torch.linalg.qr(patches.T).Q
    rows = change.flatten(1)
    return (rows - rows @ basis @ basis.T).view_as(change)


def _filled(found: Factors) -> Tensor:
    """For each map, the share of its places that hold a piece."""
    return found.maps.any(3).float().mean((1, 2))


def _only_got_worse(whole: Factors, later: Factors) -> bool:
    """Whether a later pass only drew pieces out of whole maps, and found no map of its own."""
    before = _filled(whole)
    after = _filled(later).sort(descending=True).values
    lost = after[: len(before)].sum() < before.sum()
    return bool(lost and not (after[len(before) :] >= SETTLED_FILL).any())


def grow_maps(
    options: Effort, target: Target, change: Tensor, examples: Tensor
) -> tuple[Tensor, Tensor] | None:
    """The maps (n, C, H, W), each of unknown scale, and their agreement; or None if too many.

    `examples` are the same layer's maps of any images.
    """
    examples, sides = examples.permute(0, 2, 3, 1), examples.shape[2:]
    change, sizes = equalised(change)
    places = math.prod(sides)
    most = most_maps(change, sides)
    nothing = random_factors(change, 0, sides)
    room = min(most, len(change) // places + SPARE_MAPS)
    found = nothing
    whole = nothing  # the latest maps that were complete
    starts: list[tuple[Pieces, Pieces]] = []
    length = max(1.0, EFFORT_FACTORS[options.effort])
    best = 0  # the most pieces that any pass has held
    stalls = 0
    for number in range(round(length * PASSES)):
        part = part_of(target, 1 - 0.7**number, 1 - 0.7 ** (number + 1))
        before = len(found.maps)
        pair = _factorise_twice(part, change, found, room, LATER_ROUNDS if before else FIRST_ROUNDS)
        starts = starts if before else [pair]
        found = assemble(change, common_pieces(*pair), examples, LEAST_FILLED)
        if found.maps.any(3).sum() < LEAST_ASSEMBLED * room * places:
            if room == most:
                return None
            room, found = round(ROOM_GROWTH * room), nothing
            room = most if LEAST_ROOM * room > most else room
            continue
        found = _distinct(found)
        count = len(found.maps)
        filled = float(found.maps.any(3).float().mean())
        whole = found if filled >= WHOLE_FILL else whole
        stalled = found.maps.any(3).sum() < LEAST_PROGRESS * best
        if stalled and filled >= SETTLED_FILL and count < most:
            rest = _unexplained(change, found.maps)
            spare = min(most - count, SPARE_MAPS)
            if rest.square().sum() > LEAST_UNEXPLAINED * change.square().sum():
                starts.append(
                    _factorise_twice(part_of(part, 1, 1), rest, nothing, spare, FIRST_ROUNDS)
                )
                more = assemble(rest, common_pieces(*starts[-1]), examples, LEAST_FILLED)
                found = _distinct(Factors(*map(torch.cat, zip(found, more, strict=True))))
        held = int(found.maps.any(3).sum())
        stalls = stalls + 1 if held < LEAST_PROGRESS * best else 0
        best = max(best, held)
        if stalls >= (1 if filled >= WHOLE_FILL and len(found.maps) <= count else PATIENCE):
            break
        room = min(most, max(room, round(LEAST_ROOM * len(found.maps))))
    found = whole if _only_got_worse(whole, found) else found
    shares = _filled(found)
    if not (shares >= SETTLED_FILL).any():  # scraps, which noise gives too
        return None
    found = Factors(
        found.maps[shares >= LEAST_FILLED_AT_END], found.deltas[shares >= LEAST_FILLED_AT_END]
    )
    last = _with_room(change, found, len(found.maps))
    maps = factorise(change, last, range(LAST_ROUNDS), LAST_ROUNDS, fading=True).maps
    return maps.permute(0, 3, 1, 2) * sizes, _agreement(maps, starts)
