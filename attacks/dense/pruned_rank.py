"""The rank of pruned or rounded weights, whose noise is uneven and so passes for signal."""

import math

import torch
from torch import Tensor

from attacks.numerics.rowspace import RowSpace

MANY_ZEROS = 0.2  # with fewer the noise is even enough, and the usual estimate keeps more images


def rank_limit(weight: Tensor, space: RowSpace, most: int) -> int:
    """The most directions to trust: `most`, or fewer for weights with many zeros.

    Random signs destroy a matrix's structure and keep each entry's size, so what is left shows the
    noise's edge however it is spread (Hong, Sheng and Dobriban, arXiv 2012.02985).
    """
    used = weight != 0
    if not used.any() or used[used.any(1)][:, used.any(0)].float().mean() > 1 - MANY_ZEROS:
        return most
    rows, columns = weight.shape
    coins = torch.randint(2, weight.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    signs, rank = (2 * coins - 1).to(weight), 0
    while rank < space.rank:
        rest = (weight - space.reduced[:, :rank] @ space.basis[:rank]) * signs
        top = torch.linalg.eigvalsh(rest @ rest.T if rows <= columns else rest.T @ rest)[-1].sqrt()
        edge = top * math.sqrt(rows * columns / ((rows - rank) * (columns - rank)))
        above = int((space.strength > edge).sum())
        if above <= rank:
            break
        rank = above
    return rank
