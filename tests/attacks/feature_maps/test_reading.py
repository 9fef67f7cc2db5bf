"""Feature maps from a convolution's change, where its row space is full."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.grad import conv2d_weight

from attacks import Target
from attacks.feature_maps.layers import MapLayer, Reader
from attacks.feature_maps.reading.assemble import Pieces, assemble
from attacks.feature_maps.reading.factorise import Factors, patch_products
from attacks.feature_maps.reading.grow import grow_maps
from attacks.feature_maps.reading.row_space import maps_from_row_space
from attacks.options import Effort
from tests.attacks.helpers import off_the_default_device

CHANNELS, SIDES = 96, (4, 4)  # the row space holds six maps
EXAMPLES = torch.rand(40, CHANNELS, *SIDES, generator=torch.Generator().manual_seed(0))
TARGET = Target(nn.Linear(1, 1), (1,), (0.0, 1.0), 2, 1)


def planted(count):
    """Sparse maps and δ, channels first, and the change that they make."""
    torch.manual_seed(0)
    maps, deltas, gates = torch.randn(3, count, CHANNELS, *SIDES)
    maps, deltas = (maps - 0.8).relu(), deltas * (gates > 0.5)
    return maps, deltas, conv2d_weight(maps, (CHANNELS, CHANNELS, 3, 3), deltas, padding=1)


def best_cosines(maps, found):
    return (F.normalize(maps.flatten(1)) @ F.normalize(found.flatten(1)).T).amax(1)


def test_products_of_patches_equal_those_of_the_unfolded_maps():
    both = torch.randn(2, 3, 5, 4, 6)
    left, right = (F.unfold(each, 3, padding=1).mT.flatten(0, 1) for each in both)
    ours = patch_products(*both.permute(0, 1, 3, 4, 2))
    torch.testing.assert_close(ours, left @ right.T, atol=1e-4, rtol=1e-4)


def test_shuffled_pieces_are_put_back_together():
    maps, deltas, change = planted(5)
    pieces = Pieces.of(Factors(maps.permute(0, 2, 3, 1), deltas.permute(0, 2, 3, 1)))
    order = torch.randperm(len(pieces.maps))
    shuffled = Pieces(pieces.maps[order], pieces.deltas[order], pieces.places)
    found = assemble(change, shuffled, EXAMPLES.permute(0, 2, 3, 1), 0.2)
    assert len(found.maps) == 5 and best_cosines(maps, found.maps.permute(0, 3, 1, 2)).min() > 0.999


@pytest.mark.parametrize("count", [0, 3])
def test_maps_that_are_not_square_are_assembled_and_so_is_nothing(count):
    maps, deltas = (each[..., :3] for each in planted(3)[:2])
    change = conv2d_weight(maps, (CHANNELS, CHANNELS, 3, 3), deltas, padding=1)
    maps, deltas, examples = (e.permute(0, 2, 3, 1) for e in (maps, deltas, EXAMPLES[..., :3]))
    pieces = Pieces(*(each[: 12 * count] for each in Pieces.of(Factors(maps, deltas))))
    found = assemble(change, pieces, examples, 0.2).maps
    assert found.shape == maps[:count].shape and found.any(3).all()


def test_a_seam_between_two_images_is_cut_though_its_pieces_have_bent_to_it():
    maps, deltas, change = planted(5)
    maps, deltas = (each.permute(0, 2, 3, 1) for each in (maps, deltas))
    halves = [torch.cat([each[:1, :, :2], each[1:2, :, 2:]], 2) for each in (maps, deltas)]
    halves[0][0, :, 2] += 0.8 * maps[0, :, 2]
    halves[0][0, :, 1] += 0.8 * maps[1, :, 1]
    joined = (
        torch.cat([half, each[2:]]) for half, each in zip(halves, (maps, deltas), strict=True)
    )
    found = assemble(change, Pieces.of(Factors(*joined)), EXAMPLES.permute(0, 2, 3, 1), 0.2)
    sizes = found.maps.any(3).sum((1, 2)).tolist()
    assert sizes[:3] == [16] * 3 and len(sizes) == 5 and sum(sizes) == 4 * 16


def test_a_part_of_a_map_goes_where_its_pieces_look_at_home():
    maps, deltas, _ = planted(45)
    marks = (torch.randn(CHANNELS, 4, 1) - 1).relu() + (torch.randn(CHANNELS, 1, 4) - 1).relu()
    maps = maps + marks
    change = conv2d_weight(maps[:5], (CHANNELS, CHANNELS, 3, 3), deltas[:5], padding=1)
    maps, deltas = (each.permute(0, 2, 3, 1) for each in (maps, deltas))
    shifted = Pieces.of(Factors(maps[:5, :, 1:], deltas[:5, :, 1:]))  # found in columns 0 to 2
    found = assemble(change, shifted, maps[5:], 0.5).maps
    assert found.any(3).any(1).tolist() == [[False, True, True, True]] * 5


@pytest.mark.parametrize("count", [9, 14])
def test_maps_and_their_number_are_found_past_the_row_limit(count):
    maps, _, change = planted(count)
    found, agreement = off_the_default_device(lambda: grow_maps(Effort(), TARGET, change, EXAMPLES))
    assert len(found) == count and best_cosines(maps, found).min() > 0.9
    assert agreement.median() > 0.5


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_spare_room_does_not_tear_whole_maps_apart(seed):
    maps, _, change = planted(9)
    torch.manual_seed(seed)
    found, _ = grow_maps(Effort(), TARGET, change, EXAMPLES)
    assert len(found) == 9 and best_cosines(maps, found).min() > 0.95


def test_too_many_maps_give_none_and_not_noise():
    assert grow_maps(Effort(), TARGET, planted(80)[2], EXAMPLES) is None


@pytest.mark.parametrize("hopeless", [0.06, 1e-9])
def test_scraps_that_grow_out_of_noise_are_no_maps(monkeypatch, hopeless):
    monkeypatch.setattr("attacks.feature_maps.reading.grow.LEAST_ASSEMBLED", hopeless)
    torch.manual_seed(1)
    assert grow_maps(Effort(), TARGET, torch.randn(CHANNELS, CHANNELS, 3, 3), EXAMPLES) is None


def test_a_gap_is_not_believed_if_its_maps_explain_little(monkeypatch):
    monkeypatch.setattr(
        "attacks.feature_maps.reading.row_space.CLEAR_GAP", 0.0
    )  # so every gap is clear
    maps, deltas, _ = planted(42)
    conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)

    def first(count):
        change = conv2d_weight(maps[:count], conv.weight.shape, deltas[:count], padding=1)
        layer = MapLayer(0, maps, [Reader(conv, change, maps.shape[1:], 1, torch.ones(1))])
        return maps_from_row_space(layer, change, False)

    assert len(first(3)[0]) == 3 and first(42) is None
