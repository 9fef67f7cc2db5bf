"""Reading the owner's folders and archives, a few images at a time, into the model's input."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.audit.audited_model import AuditedModel, sha256_of
from bench.audit.loading.zoo import from_file
from bench.datasets.arrays import (
    arranged,
    as_pixels,
    extremes,
    full_scale,
    parts,
    scaled,
    tidy_labels,
)
from bench.datasets.files import ImageFiles, read_files
from bench.datasets.fitting import Transform, fitted_array
from bench.datasets.npz import read_npz
from bench.datasets.stack import Stack
from bench.errors import InputError
from bench.scoring.margins import margins, predictions
from bench.scoring.outputs import outputs

MOST_TURNED = 200  # files with an EXIF orientation that are tried both ways


@dataclass(frozen=True)
class FileSet:
    """`classes` are as the files name them."""

    pixels: Stack
    names: np.ndarray
    classes: np.ndarray | None


def chosen_transform(given: Any) -> Transform:
    if callable(given) or given in ("crop", "squash"):
        return given
    if not str(given).rpartition(":")[0].endswith(".py"):
        raise InputError(f"--transform {given!r} must be crop, squash or FILE.py:NAME")
    return from_file(str(given), "--transform")


class FileReader:
    """Reads the training files and the controls in one way.

    `untouched` counts, for each part, the files that there was no time for.
    """

    def __init__(self, audited: AuditedModel, transform: Any, tick: Callable[[], object]) -> None:
        self.audited, self.tick = audited, tick
        self.transform = chosen_transform(transform or audited.transform or "crop")
        self.how = "the given transform" if transform else "the model's own preprocessing"
        self.shape = audited.target.input_shape
        self.upright: bool | None = None
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {"unread": []}
        self.untouched = {"train": 0, "control": 0}

    def _sureness(self, raw: Stack) -> float:
        raw = self._unnormalised(raw)
        pixels = raw.mapped(partial(scaled, white=full_scale(raw)))
        logits = outputs(self.audited.target.model, pixels, self.tick)
        return float(margins(logits, predictions(logits))[1].mean())

    def _unnormalised(self, raw: Stack) -> Stack:
        """A training transform often ends with the normalisation, which the model has already."""
        if callable(self.transform) and raw.dtype.kind == "f" and extremes(raw)[0] < -0.01:
            mean, std = self.audited.mean.cpu().numpy(), self.audited.std.cpu().numpy()
            return raw.mapped(lambda batch: batch * std + mean)
        return raw

    def _files(self, path: Path, upright: bool, **limits: Any) -> ImageFiles:
        how = self.shape, self.transform, upright, self.tick
        return read_files(path, *how, streamed=True, **limits)

    def _folder(self, part: str, path: Path, end: float) -> FileSet:
        flag, files = f"--{part}-data", self._files(path, self.upright is not False, end=end)
        raw = files.raw
        if files.turned.any() and self.upright is None:
            turned = np.flatnonzero(files.turned)
            names = [files.names[row] for row in turned]
            stored = self._files(path, False, only=names[:MOST_TURNED]).raw
            self.upright = self._sureness(raw.take(turned[:MOST_TURNED])) >= self._sureness(stored)
            raw = raw if self.upright else self._files(path, False, only=files.names).raw
            self.notes.append(
                f"{flag}: {len(turned)} file(s) have an EXIF orientation. It was "
                f"{'obeyed' if self.upright else 'ignored'}, since the model is surer that way."
            )
        how = self.transform if isinstance(self.transform, str) else self.how
        if files.resized:
            self.notes.append(f"{flag}: {files.resized} file(s) were resized by {how}.")
        self.notes += [f"{flag}: {files.unread_summary}."] * bool(files.unread)
        self.facts["unread"] += [f"{path.name}/{name}" for name in files.unread]
        self.untouched[part] = files.untouched
        classes = np.array(files.classes) if files.classes else None
        return FileSet(self._unnormalised(raw), np.array(files.names, object), classes)

    def _archive(self, part: str, path: Path) -> FileSet:
        flag, found = f"--{part}-data", read_npz(path, part, streamed=True)
        if not isinstance(found.images, Stack):
            raw = Stack.of([arranged(found.images, self.shape)])
        elif len(found.images.shape) == 2:  # the order of a flat row takes many rows to judge
            raw = Stack.of(arranged(rows, self.shape) for rows in parts(found.images))
        else:
            raw = found.images.mapped(arranged)
        labels = None if found.labels is None else tidy_labels(found.labels, len(raw))
        self.notes += [f"{flag}: the images are the array {found.key!r}."] * (found.key != "images")
        if raw.shape[2:] != self.shape[1:]:
            self.notes.append(f"{flag}: its images of {raw.shape[2]}x{raw.shape[3]} were resized.")
        return FileSet(
            raw, np.array([f"{path.name}[{i}]" for i in range(len(raw))], object), labels
        )

    def read(self, part: str, path: Path, end: float = math.inf) -> tuple[FileSet, int]:
        """The files with their own values, and the value that stands for white in them."""
        try:
            files = self._folder(part, path, end) if path.is_dir() else self._archive(part, path)
            white = full_scale(files.pixels)
        except InputError as error:
            raise InputError(f"--{part}-data: {error}") from None
        sources = [path / name for name in files.names] if path.is_dir() else [path]
        self.facts[f"{part}_data_sha256"] = sha256_of(sources)
        return files, white

    def tidy(self, files: FileSet, white: int) -> FileSet:
        """In bytes or in [0, 1], and at the input's shape."""
        if white != 255 and (white > 1 or files.pixels.dtype.kind in "iu"):
            self.notes.append(f"A pixel value of {white} was taken for white.")
        pixels = files.pixels.mapped(partial(scaled, white=white))
        if pixels.shape[1:] != self.shape:
            fitted = (fitted_array(part, self.shape, self.transform) for part in parts(pixels))
            pixels = self._unnormalised(Stack.of(map(as_pixels, fitted)))
        return replace(files, pixels=pixels)
