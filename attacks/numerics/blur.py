"""A Gaussian blur, whose weights sum to 1 at the borders too."""

import torch
from torch import Tensor


def _blur(size: int, reach: float, like: Tensor) -> Tensor:
    """The matrix (size, size) that blurs along one axis."""
    places = torch.arange(size, device=like.device)
    return (-(((places[:, None] - places) / reach) ** 2) / 2).softmax(1)


def blurred(planes: Tensor, reach: float) -> Tensor:
    """The planes (..., H, W) after a Gaussian blur whose deviation is `reach` pixels."""
    down, across = (_blur(size, reach, planes) for size in planes.shape[-2:])
    return down @ planes @ across.T
