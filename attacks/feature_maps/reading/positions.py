"""Where in a map a piece belongs. Zero padding marks the borders, and the places next to them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.products import identity

RIDGE = 0.5
LEAST_CHANCE = 0.25  # of a place, over that of a blind guess


def own_parts(rows: Tensor) -> Tensor:
    """The rows (count, C) as unit vectors, less what they all share."""
    unit = F.normalize(rows, eps=1e-30)
    return F.normalize(unit - unit.mean(0)) * unit.any(1, keepdim=True)


def places_of(maps: Tensor) -> Tensor:
    """The row and column of each piece of the maps (count, H, W, C), as (count·H·W, 2)."""
    axes = (torch.arange(size, device=maps.device) for size in maps.shape[1:3])
    return torch.cartesian_prod(*axes).repeat(len(maps), 1)


def _features(rows: Tensor) -> Tensor:
    """The rows without each channel's scale, which Adam hides."""
    rows = F.normalize(rows, eps=1e-30)
    sizes = rows.square().mean(0).sqrt()
    return own_parts((rows / (sizes + 0.3 * sizes.mean() + 1e-30)).sqrt())


def place_scores(rows: Tensor, examples: Tensor) -> Tensor:
    """The log chance of each row and column for each piece, (pieces, 2, side).

    It is a ridge regression, fitted to `examples` (count, H, W, C): the maps of any images.
    """
    side = max(examples.shape[1:3])
    known = _features(examples.flatten(0, 2))
    goal = F.one_hot(places_of(examples), side).flatten(1).to(rows)
    chance = goal.mean(0)
    gram = known.T @ known
    ridge = (RIDGE * gram.diagonal().mean() + 1e-30) * identity(gram)
    solved = torch.linalg.solve_ex(gram + ridge, known.T).result
    goal = goal - chance
    weights = solved @ goal
    own = (known * solved.T).sum(1, keepdim=True)
    left_out = (known @ weights - own * goal) / (1 - own)
    trust = ((left_out * goal).sum() / (left_out.square().sum() + 1e-30)).clamp(0, 1)
    chances = (
        (chance + trust * _features(rows) @ weights).clamp(max=1).maximum(LEAST_CHANCE * chance)
    )
    return chances.log().view(-1, 2, side)
