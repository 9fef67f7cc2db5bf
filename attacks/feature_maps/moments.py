"""Inverses of second moments, which whiten what they were taken from."""

import torch
from torch import Tensor

from attacks.numerics.products import identity, products

RIDGE = 0.3  # of the channels' mean second moment


def ridged_inverse(matrix: Tensor, ridge: float) -> Tensor:
    """The inverse of a positive semi-definite matrix plus `ridge` times the identity."""
    return torch.cholesky_inverse(torch.linalg.cholesky_ex(matrix + ridge * identity(matrix)).L)


def channel_metric(known: Tensor, ridge: float = RIDGE) -> Tensor:
    """The inverse (C, C) of the second moments of maps (n, H, W, C), with a ridge."""
    columns = known.flatten(0, 2).T.contiguous()
    moment = products(columns, columns)
    return ridged_inverse(moment / moment.diagonal().mean().clamp(min=1e-30), ridge)
