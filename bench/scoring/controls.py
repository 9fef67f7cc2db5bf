"""Copies and bursts. Among the controls they would hide a leak, and within a set count it twice."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from bench.datasets.arrays import batches
from bench.datasets.stack import Pixels

SIDE = 32  # images are compared at this size at most, and shifted by up to one such pixel
NEIGHBOURS = 20  # the last of an image's nearest controls shows how near mere likeness comes
COPY_RATIO, SAME = 0.2, 0.002  # of a copy's distance: against that control's; or outright
GAP = 0.5  # and against the next control's: images that are merely alike leave no such gap
COARSE = 8  # the side at which a set's own neighbours are sought, among all its pairs
AT_ONCE = 64
FEW, FEW_OF_A_CLASS = 100, 10


def thumbnails(images: Pixels) -> np.ndarray:
    sides = (min(SIDE, images.shape[2]), min(SIDE, images.shape[3]))
    small, done = np.empty((*images.shape[:2], *sides), np.float32), 0
    for batch in batches(images):
        small[done : done + len(batch)] = F.adaptive_avg_pool2d(torch.tensor(batch), sides).numpy()
        done += len(batch)
    return small


def _unit(images: Tensor) -> Tensor:
    flat = images.flatten(-3)
    return F.normalize(flat - flat.mean(-1, keepdim=True), dim=-1)


def _distances(part: Tensor, others: Tensor, likeness: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's distances to the others that are most like it, the least first; and which."""
    nearest = likeness.topk(min(NEIGHBOURS, len(others))).indices
    height, width = part.shape[2:]
    shifts = itertools.product(range(3), repeat=2)
    moved = torch.stack([part[..., i : height - 2 + i, j : width - 2 + j] for i, j in shifts], 1)
    inner = _unit(others[..., 1:-1, 1:-1][nearest])
    distance, order = (1 - (inner @ _unit(moved).mT).amax(2)).sort(1)
    return distance, nearest.gather(1, order)


def _copies(distance: Tensor, following: Tensor, usual: Tensor) -> Tensor:
    """Far nearer than the `usual` neighbours come, and before a gap to the following one."""
    near = distance < COPY_RATIO * usual.quantile(0.75, dim=1, keepdim=True)
    before_gap = near & (distance < GAP * following)
    return before_gap.flip(1).cumsum(1).flip(1).bool() | (distance < SAME)


def near_copies(
    images: Pixels, controls: Pixels, tick: Callable[[], object] = lambda: None
) -> np.ndarray:
    """Marks the controls that are far nearer to one of the images than other controls come."""
    others = torch.from_numpy(thumbnails(controls))
    whole, copies = _unit(others), np.zeros(len(others), bool)
    for start in range(0, len(images), AT_ONCE):
        part = torch.from_numpy(thumbnails(images[start : start + AT_ONCE]))
        distance, nearest = _distances(part, others, _unit(part) @ whole.T)
        copies[nearest[_copies(distance, distance.roll(-1, 1), distance)].numpy()] = True
        tick()
    return copies


def copy_groups(
    small: np.ndarray, unrelated: np.ndarray, tick: Callable[[], object] = lambda: None
) -> np.ndarray:
    """From thumbnails: a number for each image, which its copies and its burst share.

    A burst may fill all of an image's neighbours, so the `unrelated` set shows how near mere
    likeness comes.
    """
    own, others = torch.from_numpy(small), torch.from_numpy(unrelated)
    coarse, yardsticks = (_unit(F.adaptive_avg_pool2d(each, COARSE)) for each in (own, others))
    links = []
    for rows in torch.arange(len(own)).split(AT_ONCE):
        distance, nearest = _distances(own[rows], own, coarse[rows] @ coarse.T)
        usual = _distances(own[rows], others, coarse[rows] @ yardsticks.T)[0]
        following = torch.cat([distance[:, 1:], usual[:, :1]], 1).minimum(usual[:, :1])
        copy = _copies(distance, following, usual)
        links.append(torch.stack([rows[:, None].expand_as(nearest)[copy], nearest[copy]]))
        tick()
    pairs = torch.cat(links, 1).numpy()
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(own), len(own)))
    return connected_components(graph, directed=False)[1]


def first_of_each(groups: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])


def too_few(controls: np.ndarray, members: np.ndarray) -> bool:
    """From the labels of both: whether a generic picture of some class could pass for a leak."""
    least = min((controls == label).sum() for label in np.unique(members))
    return bool(len(controls) < FEW or least < FEW_OF_A_CLASS)
