"""What the model was trained to give, as its labels show: a class, several labels, or numbers."""

import contextlib
from typing import Any

import numpy as np

from bench.datasets.arrays import tidy_labels
from bench.models.loading import AuditedModel
from bench.models.network import Task


def tidy_targets(raw: Any, count: int) -> np.ndarray:
    """A class for each image; or N×K booleans, for several labels; or N×K floats."""
    labels = np.asarray(raw)
    rows = labels.ndim in (1, 2) and len(labels) == count and labels.dtype.kind in "biuf"
    if rows and np.isfinite(labels).all():
        table = labels.reshape(count, -1).astype(np.float32)
        if table.shape[1] == 1:
            return table if (table % 1).any() else tidy_labels(labels, count)
        if table.min() >= 0 and np.allclose(table.sum(1), 1, atol=1e-3):  # one-hot, or smoothed
            return table.argmax(1)
        return table.astype(bool) if np.isin(table, (0, 1)).all() else table
    return tidy_labels(labels, count)


def as_numbers(labels: np.ndarray | None) -> np.ndarray | None:
    """N×K floats. Folders may be named by a number, such as an age."""
    with contextlib.suppress(ValueError):
        if labels is not None and np.isfinite(numbers := labels.astype(np.float32)).all():
            return numbers.reshape(len(labels), -1)
    return None


def task_of(labels: np.ndarray | None, audited: AuditedModel) -> Task:
    if labels is None:
        return audited.task or "classification"
    if labels.ndim == 2:
        return "multi-label" if labels.dtype == bool else "regression"
    if audited.outputs == 1 and as_numbers(labels) is not None:
        many = len(np.unique(labels)) > 2
        return "regression" if many or audited.task == "regression" else "classification"
    return "classification"
