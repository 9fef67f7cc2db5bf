"""The part of a weight matrix that training wrote, apart from what its initialisation left."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# The largest singular value of an a×b matrix of unit noise is about √a + √b. This slack covers
# its fluctuation, so that an untrained matrix has rank 0.
EDGE_SLACK = 1.0
ROUNDING = 1e-5  # singular values below this share of the largest are float32 rounding
NARROW = 8  # a matrix with so few columns has no noise floor to measure


@dataclass(frozen=True)
class RowSpace:
    """weight ≈ reduced @ basis, with reduced (neurons, rank) and basis (rank, d) orthonormal."""

    reduced: Tensor
    basis: Tensor
    strength: Tensor  # (rank,) singular values
    floor: float  # the largest singular value that noise would give

    @property
    def rank(self) -> int:
        return len(self.basis)

    def first(self, most: int) -> "RowSpace":
        """The same, cut to its strongest directions."""
        return RowSpace(self.reduced[:, :most], self.basis[:most], self.strength[:most], self.floor)

    @property
    def noise(self) -> float:
        """The deviation of the noise in each weight."""
        rows, columns = len(self.reduced) - self.rank, self.basis.shape[1] - self.rank
        return self.floor / (math.sqrt(rows) + math.sqrt(columns) + EDGE_SLACK)


def signal_rank(spectrum: Tensor, rows: int, columns: int) -> tuple[int, float]:
    """How many singular values stand above the noise, and the noise's edge.

    With k directions of signal removed, the rest is a (rows − k)×(columns − k) noise matrix,
    whose energy gives its deviation and so its edge. Raise k until it stops changing.
    """
    rank, edge = 0, 0.0
    while rank < len(spectrum) - 1:
        a, b = rows - rank, columns - rank
        deviation = float(spectrum[rank:].norm()) / math.sqrt(a * b)
        edge = deviation * (math.sqrt(a) + math.sqrt(b) + EDGE_SLACK)
        edge = max(edge, ROUNDING * float(spectrum[0]))
        above = int((spectrum > edge).sum())
        if above <= rank:
            break
        rank = above
    return rank, edge


def row_space(weight: Tensor, most: int) -> RowSpace:
    """The signal's row space, cut to `most` dimensions."""
    rows, columns = weight.shape
    wide = weight.double() if rows <= columns else weight.double().T
    energy, vectors = torch.linalg.eigh(wide @ wide.T)
    spectrum, vectors = energy.flip(0).clamp(min=0).sqrt(), vectors.flip(1)
    rank, floor = (
        (len(spectrum), 0.0) if columns <= NARROW else signal_rank(spectrum, rows, columns)
    )
    rank = min(rank, most)
    basis = vectors[:, :rank].T
    if rows <= columns:
        basis = basis @ wide / spectrum[:rank, None]
    basis = basis.float().contiguous()
    return RowSpace(weight @ basis.T, basis, spectrum[:rank].float(), floor)
