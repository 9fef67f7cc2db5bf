"""Random crops leave several shifted pictures of each image, which lie about its true frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.fitting.flips import detail
from attacks.numerics.ranking import leaders

SIDE, WINDOW = 56, 9  # of the small copies that are compared, at most; and of their local mean
REACH = 0.25  # of the side: the largest shift between two views
ALIKE, CLEARLY = 0.2, 2.0  # two views' least likeness; and that over the usual pair's
SHIFTED = 0.5  # of the pictures: if no more have a twin, those are photographs of one scene


def _shifts(images: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair, its best likeness; and where the second then lies in the first, in pixels."""
    side = min(SIDE, max(WINDOW, min(images.shape[2:]) // 2))
    small, reach = detail(images, side, WINDOW), int(REACH * side)
    energy = F.avg_pool2d(small.square().mean(1, keepdim=True), WINDOW, 1, WINDOW // 2)
    small = small * (energy + 0.3 * energy.mean((2, 3), keepdim=True) + 1e-20).rsqrt()
    small = F.normalize(small.flatten(1)).view_as(small)
    rows = [F.conv2d(each, small, padding=reach).flatten(2).max(2) for each in small.split(16)]
    likeness, at = map(torch.cat, zip(*rows, strict=True))
    shifts = torch.stack([at // (2 * reach + 1), at % (2 * reach + 1)], 2) - reach
    return likeness, shifts * images.new_tensor(images.shape[2:]) / side


def _overlaid(views: Tensor, shifts: Tensor) -> Tensor:
    """The mean of the views, each moved by its shift. Past its border a view counts for little."""
    move = torch.eye(2, 3, device=views.device).repeat(len(views), 1, 1)
    move[:, :, 2] = -2 * (shifts / views.new_tensor(views.shape[2:])).flip(1)
    grid = F.affine_grid(move, list(views.shape), align_corners=False)
    shares = (grid.abs().amax(3)[:, None] <= 1) + 1e-3
    moved = F.grid_sample(views, grid, padding_mode="border", align_corners=False)
    return (shares * moved).sum(0, keepdim=True) / shares.sum(0)


def joined_views(images: Tensor) -> tuple[Tensor, Tensor]:
    """A picture for each group of views, in their mean frame; and which views each one has."""
    likeness, shifts = _shifts(images)
    alike = likeness > (CLEARLY * likeness.median()).clamp(min=ALIKE)
    leader = leaders(alike, (likeness * alike).sum(1))
    firsts = (leader.bincount() > 1).nonzero()[:, 0]
    groups = leader == firsts[:, None]
    if groups.sum() <= SHIFTED * len(images):
        return images[:0], groups[:0]
    pairs = ((images[own], shifts[first, own]) for first, own in zip(firsts, groups, strict=True))
    return torch.cat([_overlaid(views, each - each.mean(0)) for views, each in pairs]), groups
