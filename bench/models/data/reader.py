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

from bench.datasets.arrays import arranged, as_pixels, extremes, full_scale, parts, scaled
from bench.datasets.files import ImageFiles, read_files
from bench.datasets.fitting import Transform, fitted_array
from bench.datasets.hashing import files_sha256
from bench.datasets.labels import Task, task_of, tidy_targets
from bench.datasets.npz import read_npz
from bench.datasets.spec import Part
from bench.datasets.stack import Pixels, Stack
from bench.datasets.trees import split_in, subfolders
from bench.datasets.unread import Unread, count_causes
from bench.errors import InputError
from bench.models.data.transforms import (
    TRIAL_FILES,
    Merit,
    clearly_better,
    given_transform,
    usual_transforms,
)
from bench.models.loading import LoadedModel
from bench.scoring.margins import loss_scores, predictions
from bench.scoring.outputs import outputs

MOST_TURNED = 200  # files with an EXIF orientation that are tried both ways
CHOOSING_SHARE = 0.2  # of the time for reading, at most, goes into choosing a transform
NORMALISED_BELOW = -0.01  # a transform that gives such values ends with a normalisation


@dataclass(frozen=True)
class FileSet:
    """Images with their files' names, and their classes as the files call them."""

    pixels: Stack
    names: np.ndarray
    classes: np.ndarray | None


@contextlib.contextmanager
def _naming_flag(part: Part) -> Iterator[None]:
    """Begin any error with the flag that gave the files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"--{part}-data: {error}") from None


class FileReader:
    """Reads the training files and the controls alike.

    Call `open` for both parts, then `choose_transform`, and then `read` and `tidy` for each.
    """

    def __init__(self, model: LoadedModel, transform: Any, tick: Callable[[], object]) -> None:
        self.model, self.tick = model, tick
        self.shape = model.target.input_shape
        self.transforms = usual_transforms(model)
        if transform:
            name = transform if transform in ("crop", "squash") else "the given transform"
            self.transforms = {name: given_transform(transform)}
        self.chosen = next(iter(self.transforms))  # the name of the one in use
        self.task: Task = "classification"
        self.obeys_exif: bool | None = None  # None until a file has an orientation
        self.paths: dict[Part, Path] = {}
        self.archives: dict[Part, FileSet] = {}
        self.sha256: dict[Part, str] = {}
        self.skipped = {"train": 0, "control": 0}  # files that there was no time for
        self.unread: list[str] = []  # of both parts, each with its cause
        self.missed: dict[Part, list[Unread]] = {"train": [], "control": []}
        self.notes: list[str] = []

    @property
    def transform(self) -> Transform:
        return self.transforms[self.chosen]

    def open(self, part: Part, path: Path) -> None:
        """Find the part's folder, or unpack its archive."""
        with _naming_flag(part):
            if path.is_dir():
                path, notes = split_in(path, part)
                self.notes += [f"--{part}-data: {note}." for note in notes]
            else:
                self.archives[part] = self._read_archive(part, path)
        self.paths[part] = path

    def choose_transform(self, end: float) -> None:
        """Take the transform under which the model is surest of a few training files."""
        archive = self.archives.get("train")
        if archive and archive.pixels.shape[2:] == self.shape[1:] and "crop" in self.transforms:
            self.chosen = "crop"  # which leaves them as they are
        labels = archive.classes if archive else None
        if not archive and (folders := subfolders(self.paths["train"])):
            labels = np.array([folder.name for folder in folders])
        self.task = task_of(labels, self.model.outputs, self.model.task)
        if self.task == "regression":  # which is no surer of its training files than of others
            return
        first, now = self.chosen, time.monotonic()

        def sureness(pixels: np.ndarray) -> np.ndarray:
            if time.monotonic() > now + CHOOSING_SHARE * (end - now):
                raise TimeoutError
            return self._sureness(pixels)

        try:
            with _naming_flag("train"):
                self.chosen = self.best_transform(sureness)
        except TimeoutError:
            self.notes.append(f"There was no time to try other ways than {first} on the files.")
            self.tick()
        if self.chosen != first:
            self.notes.append(
                f"The model is clearly surer of its files by {self.chosen} than {first}."
            )

    def read(self, part: Part, end: float = math.inf) -> tuple[FileSet, int]:
        """Return the files with their own values, and the value that stands for white in them."""
        path = self.paths[part]
        with _naming_flag(part):
            files = self.archives.get(part) or self._read_folder(part, path, end)
            white = full_scale(files.pixels)
        sources = [path / name for name in files.names] if path.is_dir() else [path]
        self.sha256[part] = files_sha256(sources)
        return files, white

    def tidy(self, part: Part, files: FileSet, white: int) -> FileSet:
        """Bring what `read` gave to bytes or to [0, 1], and to the input's shape."""
        if white != 255 and (white > 1 or files.pixels.dtype.kind in "iu"):
            self.notes.append(f"A pixel value of {white} was taken for white.")
        pixels = files.pixels.mapped(partial(scaled, white=white))
        if part in self.archives:
            pixels = self._fitted(pixels, self.chosen)
        return replace(files, pixels=pixels)

    def best_transform(self, merit: Merit, names: np.ndarray | None = None) -> str:
        """Name the transform with clearly the most merit on these training files, or on a few."""
        if len(self.transforms) == 1 or names is not None and not len(names):
            return self.chosen
        samples = {
            transform: as_pixels(self.prepared("train", transform, names)[:])
            for transform in self.transforms
        }
        return clearly_better(self.chosen, samples, merit)

    def prepared(self, part: Part, transform: str, names: np.ndarray | None = None) -> Stack:
        """Read these files, or else a few at random, with the transform of that name."""
        if archive := self.archives.get(part):
            if names is None:
                rows = np.random.default_rng(0).permutation(len(archive.names))[:TRIAL_FILES]
            else:
                rows = pd.Index(archive.names).get_indexer(names)
            return self._fitted(self._scaled(archive.pixels.take(rows)), transform)
        limits: Any = {"most": TRIAL_FILES} if names is None else {"only": names}
        files = self._decode(self.paths[part], transform, self.obeys_exif is not False, **limits)
        return self._scaled(files.raw)

    def _sureness(self, pixels: Pixels) -> np.ndarray:
        """Return the log-odds of the model's own prediction for each image."""
        logits = outputs(self.model.target.model, pixels, self.tick)
        predicted = logits > 0 if self.task == "multi-label" else predictions(logits)
        return loss_scores(logits, predicted)

    def _scaled(self, raw: Stack) -> Stack:
        raw = self._denormalised(raw)
        return raw.mapped(partial(scaled, white=full_scale(raw)))

    def _denormalised(self, raw: Stack) -> Stack:
        """Undo the normalisation that a training transform often ends with. The model has it."""
        from_function = callable(self.transform) and raw.dtype.kind == "f"
        if from_function and extremes(raw)[0] < NORMALISED_BELOW:
            return raw.mapped(self.model.denormalised)
        return raw

    def _decode(self, folder: Path, transform: str, upright: bool, **limits: Any) -> ImageFiles:
        function = self.transforms[transform]
        return read_files(folder, self.shape, function, upright, self.tick, streamed=True, **limits)

    def _prefers_upright(self, folder: Path, files: ImageFiles) -> bool:
        """Whether the model is surer of the files when their EXIF orientation is obeyed."""
        rows = np.flatnonzero(files.turned)[:MOST_TURNED]
        stored = self._decode(folder, self.chosen, False, only=[files.names[row] for row in rows])
        obeyed = self._sureness(self._scaled(files.raw.take(rows))).mean()
        ignored = self._sureness(self._scaled(stored.raw)).mean()
        return bool(obeyed >= ignored)

    def _read_folder(self, part: Part, folder: Path, end: float) -> FileSet:
        flag = f"--{part}-data"
        files = self._decode(folder, self.chosen, self.obeys_exif is not False, end=end)
        raw = files.raw
        if files.turned.any() and self.obeys_exif is None:
            self.obeys_exif = self._prefers_upright(folder, files)
            if not self.obeys_exif:
                raw = self._decode(folder, self.chosen, False, only=files.names).raw
            self.notes.append(
                f"{flag}: {files.turned.sum()} file(s) have an EXIF orientation. It was "
                f"{'obeyed' if self.obeys_exif else 'ignored'}, since the model is surer that way."
            )
        if files.resized:
            self.notes.append(f"{flag}: {files.resized} file(s) were resized by {self.chosen}.")
        if files.unread:
            causes = count_causes(files.unread)
            self.notes.append(f"{flag}: {len(files.unread)} file(s) were not read: {causes}.")
        self.missed[part] = [each for each in files.unread if each.holds != "none"]
        self.unread += [f"{folder.name}/{name}" for name in files.unread]
        self.skipped[part] = files.skipped
        classes = np.array(files.classes) if files.classes else None
        return FileSet(self._denormalised(raw), np.array(files.names, object), classes)

    def _read_archive(self, part: Part, path: Path) -> FileSet:
        flag, arrays = f"--{part}-data", read_npz(path, part, streamed=True)
        if not isinstance(arrays.images, Stack):
            raw = Stack.of([arranged(arrays.images, self.shape)])
        elif len(arrays.images.shape) == 2:  # the order of a flat row takes many rows to judge
            raw = Stack.of(arranged(rows, self.shape) for rows in parts(arrays.images))
        else:
            raw = arrays.images.mapped(arranged)
        labels = None if arrays.labels is None else tidy_targets(arrays.labels, len(raw))
        if arrays.key != "images":
            self.notes.append(f"{flag}: the images are the array {arrays.key!r}.")
        if raw.shape[2:] != self.shape[1:]:
            self.notes.append(f"{flag}: its images of {raw.shape[2]}x{raw.shape[3]} were resized.")
        names = np.array([f"{path.name}[{index}]" for index in range(len(raw))], object)
        return FileSet(raw, names, labels)

    def _fitted(self, pixels: Stack, transform: str) -> Stack:
        """Bring an archive's images to the input's shape.

        A transform that the user gave is not applied to images that have the shape already.
        """
        function = self.transforms[transform]
        always = len(self.transforms) > 1 and callable(function)
        if pixels.shape[1:] == self.shape and not always:
            return pixels
        fitted = (fitted_array(batch, self.shape, function, always) for batch in parts(pixels))
        return self._denormalised(Stack.of(map(as_pixels, fitted)))
