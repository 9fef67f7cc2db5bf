"""Pairing a model's layers with its base's by their values, where the names do not do it."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from bench.models.checkpoints.layers import Layer, by_kind

ROWS = 32  # of a matrix that are compared: enough to tell layers apart, and quick
NAME_BONUS = 0.2  # added to the likeness of two layers that share a name
ORDER_PENALTY = 1e-3  # for each place that they lie apart, which tells fresh norms from each other


def _unit_rows(layer: Layer) -> Tensor:
    """Return some rows at unit length, since a folded batch norm scales each row on its own."""
    if layer.main.ndim > 1:
        rows = layer.main.flatten(1)[:ROWS].float()
    else:
        parts = [layer.parts.get(part, layer.main) for part in ("weight", "bias")]
        rows = torch.stack([part.float().flatten() for part in parts])
        rows = rows - rows.mean(1, keepdim=True)
    return torch.nn.functional.normalize(rows, eps=1e-30)


def _likeness(ours: list[Layer], theirs: list[Layer]) -> np.ndarray:
    first, second = (torch.stack([_unit_rows(layer) for layer in each]) for each in (ours, theirs))
    return torch.einsum("arv,brv->abr", first, second).abs().mean(2).numpy()


def paired(ours: list[Layer], theirs: list[Layer]) -> dict[str, Layer]:
    """Give each of our layers' names the most similar of their layers, one to one."""
    others = by_kind(theirs)
    pairs: dict[str, Layer] = {}
    for kind, own in by_kind(ours).items():
        if other := others.get(kind):
            same = np.array([[a.name == b.name for b in other] for a in own])
            apart = np.subtract.outer(np.arange(len(own)), np.arange(len(other)))
            score = _likeness(own, other) + NAME_BONUS * same - ORDER_PENALTY * np.abs(apart)
            rows, columns = linear_sum_assignment(score, maximize=True)
            pairs |= {own[a].name: other[b] for a, b in zip(rows, columns, strict=True)}
    return pairs
