"""Products with a matrix that stays the same through a fit, which are most of its work."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import mkldnn

FEWEST_ROWS = 64  # with fewer, oneDNN's cost per call outweighs its speed


def identity(square: Tensor) -> Tensor:
    """The identity matrix with this square matrix's size, type and device."""
    return torch.eye(len(square), dtype=square.dtype, device=square.device)


def products(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ, with no gradient.

    On AMD's processors oneDNN is twice as fast as MKL, which PyTorch would choose. Its public way
    in copies both the rows and the result, which costs a third as much again.
    """
    left = left.detach().contiguous()
    right = right.detach().contiguous()
    usable = mkldnn.is_available() and mkldnn.enabled  # type: ignore
    suits = right.is_cpu and right.dtype == torch.float32 and right.numel()
    if not (usable and suits and len(left) >= FEWEST_ROWS):
        return F.linear(left, right)
    found: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return found


class FixedMatrix:
    """A matrix (k, ...) laid out for both products. Neither carries a gradient."""

    def __init__(self, matrix: Tensor) -> None:
        self._shape, self._rows = matrix.shape[1:], matrix.detach().flatten(1).contiguous()
        self._columns = self._rows.T.contiguous()

    def combine(self, codes: Tensor) -> Tensor:
        """(m, ...): the sums of its rows, with the weights (m, k)."""
        return products(codes, self._columns).view(len(codes), *self._shape)

    def project(self, values: Tensor) -> Tensor:
        """(m, k): the inner products of the values (m, ...) with its rows."""
        return products(values.flatten(1), self._rows)
