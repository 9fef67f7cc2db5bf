"""Reading the owner's folders and archives, a few images at a time, into the model's input."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.audit.clock import OutOfTime, check
from bench.datasets.arrays import (
    arranged,
    as_pixels,
    extremes,
    full_scale,
    parts,
    scaled,
)
from bench.datasets.files import ImageFiles, read_files
from bench.datasets.fitting import Transform, fitted_array
from bench.datasets.labels import task_of, tidy_targets
from bench.datasets.npz import read_npz
from bench.datasets.stack import Pixels, Stack
from bench.datasets.trees import split_in, subfolders
from bench.errors import InputError
from bench.models.data.transforms import TRIED_ON, clearly_better, usual_ways
from bench.models.loading import AuditedModel, sha256_of
from bench.models.network import Task
from bench.models.user_code import from_file
from bench.scoring.margins import loss_scores, predictions
from bench.scoring.outputs import outputs

MOST_TURNED = 200  # files with an EXIF orientation that are tried both ways
CHOOSING_TIME = 0.2  # of the time for reading, at most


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


@contextlib.contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--{part}-data: {error}") from None


class FileReader:
    """Reads the training files and the controls in one way: `open` both, and then `read` each.

    `way` names one of the `ways`. `untouched` counts the files that there was no time for.
    """

    def __init__(self, audited: AuditedModel, transform: Any, tick: Callable[[], object]) -> None:
        self.audited, self.tick = audited, tick
        self.ways = usual_ways(audited)
        if transform:
            name = transform if transform in ("crop", "squash") else "the given transform"
            self.ways = {name: chosen_transform(transform)}
        self.way, self.shape = next(iter(self.ways)), audited.target.input_shape
        self.paths: dict[str, Path] = {}
        self.archives: dict[str, FileSet] = {}
        self.upright: bool | None = None
        self.task: Task = "classification"
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {"unread": []}
        self.untouched = {"train": 0, "control": 0}

    @property
    def transform(self) -> Transform:
        return self.ways[self.way]

    def _sureness(self, pixels: Pixels) -> np.ndarray:
        logits = outputs(self.audited.target.model, pixels, self.tick)
        return loss_scores(
            logits, logits > 0 if self.task == "multi-label" else predictions(logits)
        )

    def _scaled(self, raw: Stack) -> Stack:
        raw = self._unnormalised(raw)
        return raw.mapped(partial(scaled, white=full_scale(raw)))

    def prepared(self, part: str, way: str, names: np.ndarray | None = None) -> Stack:
        """Those files, or else a few at random, in bytes or in [0, 1]."""
        if not (archive := self.archives.get(part)):
            how = self.shape, self.ways[way], self.upright is not False, self.tick
            some: Any = {"most": TRIED_ON} if names is None else {"only": names}
            return self._scaled(read_files(self.paths[part], *how, streamed=True, **some).raw)
        rows = np.random.default_rng(0).permutation(len(archive.names))[:TRIED_ON]
        if names is not None:
            rows = pd.Index(archive.names).get_indexer(names)
        return self._fitted(self._scaled(archive.pixels.take(rows)), way)

    def best_way(
        self, merit: Callable[[np.ndarray], np.ndarray], names: np.ndarray | None = None
    ) -> str:
        if len(self.ways) == 1 or names is not None and not len(names):
            return self.way
        samples = {way: as_pixels(self.prepared("train", way, names)[:]) for way in self.ways}
        return clearly_better(self.way, samples, merit)

    def choose_way(self, end: float) -> None:
        """A regression is no surer of its training files than of others."""
        archive, first = self.archives.get("train"), self.way
        if archive and archive.pixels.shape[2:] == self.shape[1:] and "crop" in self.ways:
            self.way = first = "crop"  # which leaves them as they are
        labels = archive.classes if archive else None
        if not archive and (folders := subfolders(self.paths["train"])):
            labels = np.array([folder.name for folder in folders])
        self.task, now = task_of(labels, self.audited), time.monotonic()

        def sureness(pixels: np.ndarray) -> np.ndarray:
            check(now + CHOOSING_TIME * (end - now))
            return self._sureness(pixels)

        try:
            with _blaming("train"):
                self.way = first if self.task == "regression" else self.best_way(sureness)
        except OutOfTime:
            self.notes.append(f"There was no time to try other ways than {first} on the files.")
            self.tick()
        if self.way != first:
            self.notes.append(
                f"The model is clearly surer of its files by {self.way} than {first}."
            )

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
            both = map(self._scaled, (raw.take(turned[:MOST_TURNED]), stored))
            obeyed, ignored = (float(self._sureness(each).mean()) for each in both)
            self.upright = obeyed >= ignored
            raw = raw if self.upright else self._files(path, False, only=files.names).raw
            self.notes.append(
                f"{flag}: {len(turned)} file(s) have an EXIF orientation. It was "
                f"{'obeyed' if self.upright else 'ignored'}, since the model is surer that way."
            )
        if files.resized:
            self.notes.append(f"{flag}: {files.resized} file(s) were resized by {self.way}.")
        if files.unread:
            self.notes.append(f"{flag}: {len(files.unread)} file(s) were not read.")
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
        labels = None if found.labels is None else tidy_targets(found.labels, len(raw))
        self.notes += [f"{flag}: the images are the array {found.key!r}."] * (found.key != "images")
        if raw.shape[2:] != self.shape[1:]:
            self.notes.append(f"{flag}: its images of {raw.shape[2]}x{raw.shape[3]} were resized.")
        return FileSet(
            raw, np.array([f"{path.name}[{i}]" for i in range(len(raw))], object), labels
        )

    def open(self, part: str, path: Path) -> None:
        with _blaming(part):
            if path.is_dir():
                path, notes = split_in(path, part)
                self.notes += [f"--{part}-data: {note}." for note in notes]
            else:
                self.archives[part] = self._archive(part, path)
        self.paths[part] = path

    def read(self, part: str, end: float = math.inf) -> tuple[FileSet, int]:
        """The files with their own values, and the value that stands for white in them."""
        path = self.paths[part]
        with _blaming(part):
            files = self.archives.get(part) or self._folder(part, path, end)
            white = full_scale(files.pixels)
        sources = [path / name for name in files.names] if path.is_dir() else [path]
        self.facts[f"{part}_data_sha256"] = sha256_of(sources)
        return files, white

    def _fitted(self, pixels: Stack, way: str) -> Stack:
        """An archive's images. A given transform is not for those that have the shape already."""
        always = len(self.ways) > 1 and callable(self.ways[way])
        if pixels.shape[1:] == self.shape and not always:
            return pixels
        fitted = (fitted_array(part, self.shape, self.ways[way], always) for part in parts(pixels))
        return self._unnormalised(Stack.of(map(as_pixels, fitted)))

    def tidy(self, part: str, files: FileSet, white: int) -> FileSet:
        """In bytes or in [0, 1], and at the input's shape."""
        if white != 255 and (white > 1 or files.pixels.dtype.kind in "iu"):
            self.notes.append(f"A pixel value of {white} was taken for white.")
        pixels = files.pixels.mapped(partial(scaled, white=white))
        archived = part in self.archives
        return replace(files, pixels=self._fitted(pixels, self.way) if archived else pixels)
