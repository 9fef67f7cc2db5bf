"""Where in a map a piece belongs. Zero padding marks the borders, and the places next to them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.products import identity

RIDGE, LEAST = 0.5, 0.25  # the last is a place's lowest chance, over that of a blind guess


def own_parts(rows: Tensor) -> Tensor:
    """Unit rows, less what they all share."""
    unit = F.normalize(rows, eps=1e-30)
    return F.normalize(unit - unit.mean(0)) * unit.any(1, keepdim=True)


def places_of(maps: Tensor) -> Tensor:
    """(count × places, 2): the row and column of each piece of the maps (count, H, W, C)."""
    axes = (torch.arange(size, device=maps.device) for size in maps.shape[1:3])
    return torch.cartesian_prod(*axes).repeat(len(maps), 1)


def _features(rows: Tensor) -> Tensor:
    """Free of each channel's scale, which Adam hides."""
    rows = F.normalize(rows, eps=1e-30)
    sizes = rows.square().mean(0).sqrt()
    return own_parts((rows / (sizes + 0.3 * sizes.mean() + 1e-30)).sqrt())


def place_scores(rows: Tensor, examples: Tensor) -> Tensor:
    """(pieces, 2, side): the log chance of each row and column, learnt from any images' maps."""
    side, known = max(examples.shape[1:3]), _features(examples.flatten(0, 2))
    goal = F.one_hot(places_of(examples), side).flatten(1).to(rows)
    chance, gram = goal.mean(0), known.T @ known
    ridge = (RIDGE * gram.diagonal().mean() + 1e-30) * identity(gram)
    solved, goal = torch.linalg.solve_ex(gram + ridge, known.T).result, goal - chance
    weights, own = solved @ goal, (known * solved.T).sum(1, keepdim=True)
    left_out = (known @ weights - own * goal) / (1 - own)
    trust = ((left_out * goal).sum() / (left_out.square().sum() + 1e-30)).clamp(0, 1)
    chances = (chance + trust * _features(rows) @ weights).clamp(max=1).maximum(LEAST * chance)
    return chances.log().view(-1, 2, side)
