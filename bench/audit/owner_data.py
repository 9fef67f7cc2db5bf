"""The owner's own images. Only scoring gets them, and nothing that an attack does rests on them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.audit.audited_model import AuditedModel, sha256_of
from bench.audit.loading.zoo import from_file
from bench.audit.request import AuditRequest
from bench.datasets.arrays import (
    arranged,
    as_pixels,
    check_image_shape,
    full_scale,
    scaled,
    tidy_labels,
)
from bench.datasets.files import read_files
from bench.datasets.fitting import Transform, fitted_array
from bench.datasets.npz import read_npz
from bench.datasets.split import FEWEST_CONTROLS, MOST_CONTROLS
from bench.errors import InputError
from bench.scoring.cell import margins, predictions
from bench.scoring.controls import near_copies
from bench.scoring.outputs import outputs

DARK = 0.1  # no pixel brighter than this suggests a misread scale


@dataclass(frozen=True)
class Images:
    """`classes` are as the files name them."""

    pixels: np.ndarray
    names: np.ndarray
    classes: np.ndarray | None

    def take(self, rows: Any) -> "Images":
        classes = None if self.classes is None else self.classes[rows]
        return Images(self.pixels[rows], self.names[rows], classes)


@dataclass(frozen=True)
class OwnerData:
    members: Images
    controls: Images
    facts: dict[str, Any]
    notes: list[str]


def chosen_transform(given: Any) -> Transform:
    if callable(given) or given in ("crop", "squash"):
        return given
    if not str(given).rpartition(":")[0].endswith(".py"):
        raise InputError(f"--transform {given!r} must be crop, squash or FILE.py:NAME")
    return from_file(str(given), "--transform")


class _Reader:
    """Reads the training files and the controls in one way."""

    def __init__(
        self, audited: AuditedModel, transform: Transform, tick: Callable[[], object]
    ) -> None:
        self.audited, self.transform, self.tick = audited, transform, tick
        self.shape = audited.target.input_shape
        self.upright: bool | None = None
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {"unread": []}

    def _sureness(self, raw: np.ndarray) -> float:
        raw = self._unnormalised(raw)
        logits = outputs(self.audited.target.model, scaled(raw, full_scale(raw)))
        return float(margins(logits, predictions(logits))[1].mean())

    def _unnormalised(self, raw: np.ndarray) -> np.ndarray:
        """A training transform often ends with the normalisation, which the model has already."""
        if callable(self.transform) and raw.dtype.kind == "f" and raw.min() < -0.01:
            return raw * self.audited.std.numpy() + self.audited.mean.numpy()
        return raw

    def folder(self, flag: str, path: Path) -> Images:
        upright = self.upright is not False
        files = read_files(path, self.shape, self.transform, upright, self.tick)
        if files.turned.any() and self.upright is None:
            stored = read_files(path, self.shape, self.transform, False, self.tick)
            first, second = (self._sureness(each.raw[files.turned]) for each in (files, stored))
            self.upright = first >= second
            files = files if self.upright else stored
            self.notes.append(
                f"{flag}: {files.turned.sum()} file(s) have an EXIF orientation. It was "
                f"{'obeyed' if self.upright else 'ignored'}, since the model is surer that way."
            )
        how = self.transform if isinstance(self.transform, str) else "the given transform"
        self.notes += [f"{flag}: {files.resized} file(s) were resized by {how}."] * bool(
            files.resized
        )
        self.notes += [f"{flag}: {files.unread_summary}."] * bool(files.unread)
        self.facts["unread"] += [f"{path.name}/{name}" for name in files.unread]
        classes = files.classes and np.array(files.classes)
        return Images(self._unnormalised(files.raw), np.array(files.names, object), classes)  # type: ignore[arg-type]

    def archive(self, flag: str, path: Path, part: str) -> Images:
        found = read_npz(path, part)
        raw = arranged(found.images, self.shape)
        labels = None if found.labels is None else tidy_labels(found.labels, len(raw))
        self.notes += [f"{flag}: the images are the array {found.key!r}."] * (found.key != "images")
        if raw.shape[2:] != self.shape[1:]:
            self.notes.append(f"{flag}: its images of {raw.shape[2]}x{raw.shape[3]} were resized.")
        return Images(raw, np.array([f"{path.name}[{i}]" for i in range(len(raw))], object), labels)

    def read(self, part: str, path: Path) -> Images:
        flag = f"--{part}-data"
        try:
            images = self.folder(flag, path) if path.is_dir() else self.archive(flag, path, part)
            full_scale(images.pixels)
        except InputError as error:
            raise InputError(f"{flag}: {error}") from None
        files = [path / name for name in images.names] if path.is_dir() else [path]
        self.facts[f"{part}_data_sha256"] = sha256_of(files)
        return images

    def tidy(self, images: Images, other: Images) -> Images:
        """On one scale with the other set, and in an order that only their content sets."""
        alike = [e.pixels for e in (images, other) if e.pixels.dtype == images.pixels.dtype]
        white = max(map(full_scale, alike if alike[0].dtype.str[1:] == "u2" else alike[:1]))
        note = f"A pixel value of {white} was taken for white."
        self.notes += [note] * (white > 1 or alike[0].dtype.kind in "iu") * (white != 255)
        pixels = fitted_array(scaled(images.pixels, white), self.shape, self.transform)
        pixels = self._unnormalised(pixels)
        if as_pixels(pixels.max(keepdims=True)).item() < DARK:
            self.notes.append("The images are nearly black: their scale may have been misread.")
        prints = [_fingerprint(image) for image in pixels]
        return replace(images, pixels=pixels).take(np.argsort(prints, kind="stable"))


def _fingerprint(image: np.ndarray) -> str:
    return hashlib.sha256((as_pixels(image) * 255).round().astype(np.uint8).tobytes()).hexdigest()


def read_owner_data(
    request: AuditRequest, audited: AuditedModel, tick: Callable[[], object]
) -> OwnerData:
    assert request.train_data and request.control_data
    check_image_shape(audited.target.input_shape)
    reader = _Reader(audited, chosen_transform(request.transform), tick)
    raw = reader.read("train", request.train_data), reader.read("control", request.control_data)
    members, controls = reader.tidy(*raw), reader.tidy(*raw[::-1])
    given, seen = len(controls.names), set(map(_fingerprint, members.pixels))
    unseen = [i for i, image in enumerate(controls.pixels) if _fingerprint(image) not in seen]
    controls = controls.take(unseen[:MOST_CONTROLS])
    if unseen:
        controls = controls.take(~near_copies(members.pixels, controls.pixels))
    if (used := len(controls.names)) < FEWEST_CONTROLS:
        raise InputError("--control-data needs 2 or more images that are not in --train-data")
    spare = max(0, len(unseen) - MOST_CONTROLS)
    if copies := given - spare - used:
        note = (
            f"{copies} control(s) are copies or near copies of training files, and were set aside."
        )
        reader.notes.append(note)
    reader.notes += [f"{spare} controls past the first {MOST_CONTROLS} were not used."] * bool(
        spare
    )
    facts = reader.facts | {"files": len(members.names), "controls": used, "near_copies": copies}
    return OwnerData(members, controls, facts, list(dict.fromkeys(reader.notes)))
