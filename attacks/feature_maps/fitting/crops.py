"""Random crops leave several shifted pictures of each image, which lie about its true frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.fitting.flips import detail
from attacks.numerics.ranking import leaders

COMPARED_SIDE = 56  # of the small copies that are compared, at most
MEAN_WINDOW = 9  # the side of the local mean that is taken away
MOST_SHIFT = 0.25  # between two views, as a share of the side
LEAST_LIKENESS = 0.2  # of two views of one image
LEAST_LEAD = 2.0  # that likeness, over the usual pair's
LEAST_GROUPED = 0.5  # of the pictures: if no more have a twin, those are photographs of one scene


def _shifts(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair's best likeness (n, n), and the shift that gives it (n, n, 2), in pixels."""
    side = min(COMPARED_SIDE, max(MEAN_WINDOW, min(images.shape[2:]) // 2))
    small = detail(images, side, MEAN_WINDOW)
    reach = int(MOST_SHIFT * side)
    energy = F.avg_pool2d(small.square().mean(1, keepdim=True), MEAN_WINDOW, 1, MEAN_WINDOW // 2)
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
    """One picture for each group of views, in their mean frame; and a mask (groups, n) of those."""
    likeness, shifts = _shifts(images)
    alike = likeness > (LEAST_LEAD * likeness.median()).clamp(min=LEAST_LIKENESS)
    leader = leaders(alike, (likeness * alike).sum(1))
    firsts = (leader.bincount() > 1).nonzero()[:, 0]
    groups = leader == firsts[:, None]
    if groups.sum() <= LEAST_GROUPED * len(images):
        return images[:0], groups[:0]
    pairs = ((images[own], shifts[first, own]) for first, own in zip(firsts, groups, strict=True))
    return torch.cat([_overlaid(views, each - each.mean(0)) for views, each in pairs]), groups
