"""Finding where in a known stream each tensor was drawn, and by which rule."""

import math
from dataclasses import dataclass

import torch
from scipy.signal import oaconvolve
from torch import Tensor

from attacks.numerics.rowspace import row_space
from attacks.rewinding.draws import BLOCK, DRAWS, probe

PROBE = 4096  # weights of a tensor that are compared with the stream
MOST_ROWS = 1024  # that its leading directions are found in
CHUNK = 1 << 21  # floats searched at once
# In standard errors of a correlation: chance reaches about 5.5 among millions of places.
EXPECTED, ANYWHERE = 4.0, 7.0


@dataclass(frozen=True)
class Placed:
    """A tensor's start is a multiple of `values`, drawn from the floats at `place`."""

    place: int
    draw: str
    values: Tensor
    wrap: float

    @property
    def end(self) -> int:
        count = self.values.numel()
        return self.place + count + BLOCK * (self.draw == "normal" and count % BLOCK > 0)


def significance(weights: Tensor, values: Tensor) -> float:
    """Their correlation, in standard errors."""
    return float(torch.cosine_similarity(weights, values, 0, eps=1e-30)) * math.sqrt(len(weights))


def without_change(weight: Tensor) -> Tensor:
    """The weight less its leading directions, under which a very small start may lie."""
    rows = weight.flatten(1)
    if min(rows.shape) < 64:
        return weight
    basis = row_space(rows[:MOST_ROWS], min(MOST_ROWS, *rows.shape) * 2 // 3).basis
    return (rows - rows @ basis.T @ basis).view_as(weight)


def _wrap(floats: Tensor, weights: Tensor) -> float:
    """The float from which on half precision wrapped a uniform's values round to the lowest, or 1.

    That is judged on all the highest together, since training alone takes a few of them as low.
    """
    highest = floats >= 1 - 2**-8
    tops, order = floats[highest].sort(descending=True)
    sums = torch.cat([-weights.abs().mean()[None], weights[highest][order].cumsum(0)])
    return float(tops[count - 1]) if (count := int(sums.argmin())) else 1.0


def drawn_at(floats: Tensor, place: int, tensor: Tensor, draw: str, wrap: float = 0.0) -> Placed:
    """`wrap` is found from the tensor, unless it is given."""
    own = floats[place : place + tensor.numel()]
    wrap = wrap or (_wrap(own, tensor.flatten()) if draw == "uniform" else 1.0)
    return Placed(place, draw, DRAWS[draw](own * (own < wrap)).view_as(tensor), wrap)


def best_at(floats: Tensor, places: list[int], tensor: Tensor, least: float) -> Placed | None:
    """The place and the rule that fit the tensor best, if they fit so well."""
    weights = tensor.flatten()[: 16 * PROBE]
    fits = {
        (place, name): significance(weights, draw(floats[place : place + len(weights)]))
        for place in places
        if 0 <= place <= len(floats) - tensor.numel()
        for name, draw in DRAWS.items()
    }
    if not fits or fits[best := max(fits, key=fits.__getitem__)] < least:
        return None
    return drawn_at(floats, best[0], tensor, best[1])


def _peak(floats: Tensor, kernel: Tensor) -> int:
    best, place = -math.inf, 0
    for start in range(0, len(floats) - len(kernel), CHUNK):
        part = floats[start : start + CHUNK + len(kernel)] - 0.5
        scores = oaconvolve(part.numpy(), kernel.flip(0).numpy(), "valid")
        if scores.max() > best:
            best, place = scores.max(), start + int(scores.argmax())
    return place


def locate(
    floats: Tensor, tensor: Tensor, neighbours: list[Placed], skips: set[int], anywhere: bool = True
) -> Placed | None:
    """Look beside the tensors already placed, or one of `skips` away from them; then everywhere."""
    sizes = {tensor.numel(), tensor.numel() + BLOCK}
    near = {each.end + skip for each in neighbours for skip in skips}
    near |= {each.place - size - skip for each in neighbours for size in sizes for skip in skips}
    if found := best_at(floats, sorted(near), tensor, EXPECTED):
        return found
    weights = tensor.flatten()[:PROBE]
    if not anywhere or len(weights) < ANYWHERE**2:
        return None
    peaks = [_peak(floats, probe(weights, paired)) for paired in (False, True)]
    return best_at(floats, peaks, tensor, ANYWHERE)
