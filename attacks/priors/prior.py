"""Priors that can be weighted and added."""

import torch
from torch import Tensor


class Prior:
    """A penalty (m,) on images (m, C, H, W). Priors add up, and take weights: `2 * a + b`."""

    def __call__(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def __add__(self, other: "Prior") -> "Prior":
        return _Sum((1.0, self), (1.0, other))

    def __rmul__(self, weight: float) -> "Prior":
        return _Sum((weight, self))


class _Sum(Prior):
    """A weighted sum of priors."""

    def __init__(self, *terms: tuple[float, Prior]) -> None:
        self.terms = terms

    def __call__(self, images: Tensor) -> Tensor:
        return torch.stack([weight * prior(images) for weight, prior in self.terms]).sum(0)
