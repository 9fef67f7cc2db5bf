"""The part of a weight matrix that training wrote, apart from what its initialisation left."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# The largest singular value of an a×b matrix of unit noise is about √a + √b. This slack covers
# its fluctuation, so that an untrained matrix has rank 0.
EDGE_SLACK = 1.0
ROUNDING = 1e-5  # singular values below this share of the largest are float32 rounding
MOST_NARROW_COLUMNS = 8  # a matrix with no more columns has no noise floor to measure


@dataclass(frozen=True)
class RowSpace:
    """A matrix's strong directions: weight ≈ reduced (neurons, rank) @ basis (rank, d).

    The rows of `basis` are orthonormal.
    """

    reduced: Tensor
    basis: Tensor
    strength: Tensor  # (rank,) singular values
    floor: float  # the largest singular value that noise would give

    @property
    def rank(self) -> int:
        return len(self.basis)

    def first(self, most: int) -> "RowSpace":
        """The space of the `most` strongest directions."""
        return RowSpace(self.reduced[:, :most], self.basis[:most], self.strength[:most], self.floor)

    @property
    def noise(self) -> float:
        """The deviation of the noise in each weight."""
        rows = len(self.reduced) - self.rank
        columns = self.basis.shape[1] - self.rank
        return self.floor / (math.sqrt(rows) + math.sqrt(columns) + EDGE_SLACK)


def signal_rank(spectrum: Tensor, rows: int, columns: int) -> tuple[int, float]:
    """How many singular values stand above the noise, and the noise's edge.

    With k directions of signal removed, the rest is a (rows − k)×(columns − k) noise matrix,
    whose energy gives its deviation and so its edge. Raise k until it stops changing.
    """
    rank, edge = 0, 0.0
    while rank < len(spectrum) - 1:
        a = rows - rank
        b = columns - rank
        deviation = float(spectrum[rank:].norm()) / math.sqrt(a * b)
        edge = deviation * (math.sqrt(a) + math.sqrt(b) + EDGE_SLACK)
        edge = max(edge, ROUNDING * float(spectrum[0]))
        above = int((spectrum > edge).sum())
        if above <= rank:
            break
        rank = above
    return rank, edge


def row_space(weight: Tensor, most: int) -> RowSpace:
    """The directions of a weight (neurons, d) that stand above its noise: `most` at most."""
    rows, columns = weight.shape
    wide = weight.double() if rows <= columns else weight.double().T
    energy, vectors = torch.linalg.eigh(wide @ wide.T)
    spectrum = energy.flip(0).clamp(min=0).sqrt()
    vectors = vectors.flip(1)
    rank, floor = (
        (len(spectrum), 0.0)
        if columns <= MOST_NARROW_COLUMNS
        else signal_rank(spectrum, rows, columns)
    )
    rank = min(rank, most)
    basis = vectors[:, :rank].T
    if rows <= columns:
        basis = basis @ wide / spectrum[:rank, None]
    basis = basis.float().contiguous()
    return RowSpace(weight @ basis.T, basis, spectrum[:rank].float(), floor)
