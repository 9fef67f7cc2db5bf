"""Pairing a model's layers with its base's by their values, where the names do not do it."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from bench.models.checkpoints.layers import Layer, by_kind

ROWS = 32  # of a matrix that are compared: enough to tell layers apart, and quick
# The likeness that a shared name is worth, and one place in the order, which parts fresh norms.
NAME, ORDER = 0.2, 1e-3


def _sample(layer: Layer) -> Tensor:
    """Rows of unit length. A folded batch norm scales each row of a convolution on its own."""
    if layer.main.ndim > 1:
        rows = layer.main.flatten(1)[:ROWS].float()
    else:
        parts = [layer.parts.get(part, layer.main) for part in ("weight", "bias")]
        rows = torch.stack([part.float().flatten() for part in parts])
        rows = rows - rows.mean(1, keepdim=True)
    return torch.nn.functional.normalize(rows, eps=1e-30)


def _likeness(ours: list[Layer], theirs: list[Layer]) -> np.ndarray:
    first, second = (torch.stack([_sample(layer) for layer in each]) for each in (ours, theirs))
    return torch.einsum("arv,brv->abr", first, second).abs().mean(2).numpy()


def paired(ours: list[Layer], theirs: list[Layer]) -> dict[str, Layer]:
    """For each of our names the layer most like it, one to one."""
    others = by_kind(theirs)
    pairs: dict[str, Layer] = {}
    for kind, own in by_kind(ours).items():
        if other := others.get(kind):
            same = np.array([[a.name == b.name for b in other] for a in own])
            apart = np.subtract.outer(np.arange(len(own)), np.arange(len(other)))
            worth = _likeness(own, other) + NAME * same - ORDER * np.abs(apart)
            rows, columns = linear_sum_assignment(worth, maximize=True)
            pairs |= {own[a].name: other[b] for a, b in zip(rows, columns, strict=True)}
    return pairs
