"""Products with a matrix that stays the same through a fit, which are most of its work."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import mkldnn

FEWEST_ROWS = 64  # with fewer, oneDNN's cost per call outweighs its speed


def identity(square: Tensor) -> Tensor:
    return torch.eye(len(square), dtype=square.dtype, device=square.device)


class _Linear:
    """On AMD's processors oneDNN is twice as fast as MKL, which PyTorch would choose."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.contiguous()
        usable = mkldnn.is_available() and mkldnn.enabled  # type: ignore
        suits = weight.is_cpu and weight.dtype == torch.float32 and weight.numel()
        self.packed = self.weight.to_mkldnn() if usable and suits else None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.packed is None or len(rows) < FEWEST_ROWS:
            return F.linear(rows.detach(), self.weight)
        return F.linear(rows.detach().to_mkldnn(), self.packed).to_dense()


class FixedMatrix:
    """A matrix (k, ...) laid out for both products. Neither carries a gradient."""

    def __init__(self, matrix: Tensor) -> None:
        flat = matrix.detach().flatten(1)
        self._shape, self._rows, self._columns = matrix.shape[1:], _Linear(flat), _Linear(flat.T)

    def combine(self, codes: Tensor) -> Tensor:
        """(m, ...): the sums of its rows, with the weights (m, k)."""
        return self._columns(codes).view(len(codes), *self._shape)

    def project(self, values: Tensor) -> Tensor:
        """(m, k): the inner products of the values (m, ...) with its rows."""
        return self._rows(values.flatten(1))


def products(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ, by the same faster way."""
    return _Linear(right)(left.contiguous())
