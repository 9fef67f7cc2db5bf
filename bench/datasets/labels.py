"""Labels as people store them, and the task that they show."""

import contextlib
from typing import Any, Literal

import numpy as np

from bench.errors import InputError

# One class for each image, several labels for each, numbers to predict, or a vector of features.
Task = Literal["classification", "multi-label", "regression", "embedding"]


def tidy_labels(raw: Any, count: int) -> np.ndarray:
    """Return one whole number or name for each of `count` images."""
    labels = np.asarray(raw)
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"labels of shape {labels.shape} are not one class per image")
    if len(labels) != count:
        raise InputError(
            f"images and labels differ in length: {count} images, {len(labels)} labels"
        )
    if labels.dtype.kind in "SU":
        return labels.astype(str)
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError("labels must be whole numbers or names")
    return labels.astype(np.int64)


def tidy_targets(raw: Any, count: int) -> np.ndarray:
    """Return a class for each image, or N×K booleans (several labels), or N×K floats."""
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
    """Return the labels as N×K floats, or None. A folder's name may be a number, such as an age."""
    with contextlib.suppress(ValueError):
        if labels is not None and np.isfinite(numbers := labels.astype(np.float32)).all():
            return numbers.reshape(len(labels), -1)
    return None


def task_of(labels: np.ndarray | None, outputs: int, stated: Task | None) -> Task:
    """Tell the task from the labels, the model's number of outputs and what its files state."""
    if labels is None:
        return stated or "classification"
    if labels.ndim == 2:
        return "multi-label" if labels.dtype == bool else "regression"
    if outputs == 1 and as_numbers(labels) is not None:
        many = len(np.unique(labels)) > 2
        return "regression" if many or stated == "regression" else "classification"
    return "classification"
