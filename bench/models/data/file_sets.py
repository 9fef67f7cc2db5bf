"""One part of the owner's data, as it comes from an .npz or from listed files."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.datasets.arrays import arranged, parts
from bench.datasets.labels import tidy_targets
from bench.datasets.listing.labellings import Labelling
from bench.datasets.npz import read_npz
from bench.datasets.spec import Part
from bench.datasets.stack import Stack
from bench.errors import InputError
from bench.models.loading import LoadedModel

Labellings = dict[str, np.ndarray]  # the labels that the files may have, the likeliest first


@dataclass(frozen=True)
class FileSet:
    """Images with their files' names, and their labels as the files call them."""

    pixels: Stack
    names: np.ndarray
    labellings: Labellings


def as_arrays(offered: list[Labelling], names: Sequence[str], model: LoadedModel) -> Labellings:
    """Return these files' labels by each labelling that has them all, and can be an array."""
    arrays = {}
    for each in offered:
        with contextlib.suppress(KeyError, InputError):
            arrays[each.name] = each.targets(names, model.outputs, model.class_names)
    return arrays


def read_arrays(path: Path, part: Part, shape: tuple[int, ...]) -> tuple[FileSet, list[str]]:
    """Read an .npz, whose images keep their own size and values. Return notes on it too."""
    arrays, notes = read_npz(path, part, streamed=True), []
    if not isinstance(arrays.images, Stack):
        raw = Stack.of([arranged(arrays.images, shape)])
    elif len(arrays.images.shape) == 2:  # the order of a flat row takes many rows to judge
        raw = Stack.of(arranged(rows, shape) for rows in parts(arrays.images))
    else:
        raw = arrays.images.mapped(arranged)
    labellings = {} if arrays.labels is None else {"labels": tidy_targets(arrays.labels, len(raw))}
    if arrays.key != "images":
        notes.append(f"the images are the array {arrays.key!r}")
    if raw.shape[2:] != shape[1:]:
        notes.append(f"its images of {raw.shape[2]}x{raw.shape[3]} were resized")
    names = np.array([f"{path.name}[{index}]" for index in range(len(raw))], object)
    return FileSet(raw, names, labellings), notes
