"""Putting candidates best first, with repeats after all that is distinct."""

import torch
import torch.nn.functional as F
from torch import Tensor

SAME_IMAGE = 0.9  # correlation above which two candidates are one image
SAME_POINT = 0.03  # the paper's merging distance for 2D points
SMALL_MULTIPLIER = 0.05  # of the largest: a point with less is dropped


def correlations(first: Tensor, second: Tensor, center: Tensor) -> Tensor:
    """The correlations (m, k) of m images with k others, each less `center`."""

    def unit(batch: Tensor) -> Tensor:
        flat = (batch - center).flatten(1)
        return F.normalize(flat - flat.mean(1, keepdim=True))

    return unit(first) @ unit(second).T


def leaders(same: Tensor, scores: Tensor) -> Tensor:
    """For each candidate, the index of the best-scored one that it repeats, or else its own.

    `same` (m, m) says which pairs are repeats.
    """
    same = same.cpu()
    leader = torch.full((len(scores),), -1, device="cpu")
    for index in scores.argsort(descending=True, stable=True).tolist():
        if leader[index] < 0:
            leader[same[index] & (leader < 0)] = index
            leader[index] = index
    return leader.to(scores.device)


def point_stages(points: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
    """Masks of the points with a large enough λ, and of those among them that survive merging."""
    if not len(points):
        return multipliers.bool(), multipliers.bool()
    strong = multipliers.abs() >= SMALL_MULTIPLIER * multipliers.abs().max()
    leader = leaders(torch.cdist(points, points) <= SAME_POINT, multipliers.abs())
    return strong, strong & (leader == torch.arange(len(points), device=points.device))


def best_first(candidates: Tensor, scores: Tensor, center: Tensor, pool: bool = True) -> Tensor:
    """The candidates' indices by falling score (0 or more), with repeats last.

    With `pool`, a candidate also gets the scores of those that repeat it.
    """
    if candidates.ndim == 2:
        same = torch.cdist(candidates, candidates) <= SAME_POINT
    else:
        same = correlations(candidates, candidates, center) >= SAME_IMAGE
    leader = leaders(same, scores)
    total = torch.zeros_like(scores).index_add_(0, leader, scores) if pool else scores
    distinct = leader == torch.arange(len(scores), device=scores.device)
    return torch.where(distinct, total, -1 / (1 + scores)).argsort(descending=True, stable=True)
