"""The owner's own images. Only scoring gets them, and nothing that an attack does rests on them."""

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bench.audit.clock import OutOfTime
from bench.audit.request import AuditRequest
from bench.datasets.arrays import batches, check_image_shape
from bench.datasets.split import FEWEST_CONTROLS, MOST_CONTROLS
from bench.errors import InputError
from bench.models.data.reader import FileReader, FileSet
from bench.models.data.transforms import TRIED_ON
from bench.models.loading import AuditedModel
from bench.scoring.controls import copy_groups, near_copies, thumbnails
from bench.scoring.images import Matches, likenesses

DARK = 0.1  # no pixel brighter than this suggests a misread scale
FAINTLY_ALIKE = 0.3  # a file that no candidate is more like says nothing of how it was prepared
CONTROLS_TIME = 0.4  # of the time for reading, at most


@dataclass(frozen=True)
class Images(FileSet):
    """Copies of a file, and the files of a burst, have one number in `groups`."""

    groups: np.ndarray

    def take(self, rows: Any) -> "Images":
        classes = None if self.classes is None else self.classes[rows]
        return Images(self.pixels.take(rows), self.names[rows], classes, self.groups[rows])


@dataclass(frozen=True)
class OwnerData:
    """`gaps` says what was not read for lack of time."""

    members: Images
    controls: Images
    facts: dict[str, Any]
    notes: list[str]
    gaps: list[str]
    reader: FileReader


def _ordered(files: FileSet, reader: FileReader) -> tuple[Images, np.ndarray]:
    """In an order that only their content sets, and with the fingerprints that set it."""
    prints, brightest = [], 0.0
    for batch in batches(files.pixels):
        brightest = max(brightest, float(batch.max()))
        levels = (batch * 255).round().astype(np.uint8)
        prints += [hashlib.sha256(image.tobytes()).hexdigest() for image in levels]
        reader.tick()
    if brightest < DARK:
        reader.notes.append("The images are nearly black: their scale may have been misread.")
    order, same = np.argsort(prints, kind="stable"), np.unique(prints, return_inverse=True)[1]
    images = Images(files.pixels, files.names, files.classes, same)
    return images.take(order), np.array(prints)[order]


def _grouped(images: Images, small: np.ndarray, others: np.ndarray, reader: FileReader) -> Images:
    """Exact copies are in groups already. Near ones join them."""
    _, first, same = np.unique(images.groups, return_index=True, return_inverse=True)
    distinct = small if len(first) == len(small) else small[first]
    return replace(images, groups=copy_groups(distinct, others, reader.tick)[same])


def _read_both(request: AuditRequest, reader: FileReader, end: float) -> list[FileSet]:
    assert request.train_data and request.control_data
    reader.open("train", request.train_data)
    reader.open("control", request.control_data)
    reader.choose_way(end)
    now = time.monotonic()
    training = reader.read("train", now + (1 - CONTROLS_TIME) * (end - now))
    sets = [training, reader.read("control", end)]
    if all(files.pixels.dtype.str[1:] == "u2" for files, _ in sets):  # these share one scale
        sets = [(files, max(white for _, white in sets)) for files, _ in sets]
    return [reader.tidy(part, *each) for part, each in zip(("train", "control"), sets, strict=True)]


def read_owner_data(
    request: AuditRequest, audited: AuditedModel, tick: Callable[[], object], end: float = math.inf
) -> OwnerData:
    """No file is opened after the time `end`."""
    check_image_shape(audited.target.input_shape)
    reader = FileReader(audited, request.transform, tick)
    (members, seen), (controls, prints) = (
        _ordered(files, reader) for files in _read_both(request, reader, end)
    )
    given, unseen = len(prints), np.flatnonzero(~np.isin(prints, seen))
    controls, own = controls.take(unseen[:MOST_CONTROLS]), thumbnails(members.pixels)
    if len(unseen):
        controls = controls.take(~near_copies(own, controls.pixels, tick))
    if (used := len(controls.names)) < FEWEST_CONTROLS:
        if reader.untouched["control"]:  # the clock's fault, and not the user's
            raise OutOfTime
        raise InputError("--control-data needs 2 or more images that are not in --train-data")
    others = thumbnails(controls.pixels)
    members = _grouped(members, own, others, reader)
    controls = _grouped(controls, others, own[:MOST_CONTROLS], reader)

    spare, notes = max(0, len(unseen) - MOST_CONTROLS), reader.notes
    if copies := given - spare - used:
        notes.append(
            f"{copies} control(s) are copies or near copies of training files, and were set aside."
        )
    if repeats := used - len(set(controls.groups)):
        notes.append(f"{repeats} control(s) are copies or near copies of others, and count once.")
    if spare:
        notes.append(f"{spare} controls past the first {MOST_CONTROLS} were not used.")
    short = "Time was short, so only a random sample of {} was read: {} files, and not {} more."
    if left := reader.untouched["control"]:
        notes.append(short.format("--control-data", given, left))
    gaps = [short.format("--train-data", len(seen), reader.untouched["train"])]
    facts = reader.facts | {"files": len(seen), "controls": used, "near_copies": copies}
    facts["distinct_files"] = len(set(members.groups))
    notes = list(dict.fromkeys(notes))
    return OwnerData(
        members, controls, facts, notes, gaps * bool(reader.untouched["train"]), reader
    )


def better_prepared(
    data: OwnerData, candidates: np.ndarray, matches: Matches, tick: Callable[[], object]
) -> OwnerData | None:
    """The same files in another usual way, if the candidates clearly show them in that one."""
    reader, best = data.reader, np.argsort(-np.nan_to_num(matches.likeness))[:TRIED_ON]
    names = data.members.names[best[matches.likeness[best] > FAINTLY_ALIKE]]
    reader.tick = tick
    way = reader.best_way(lambda pixels: likenesses(pixels, candidates).max(1), names)
    if way == reader.way:
        return None
    members, controls = (
        replace(images, pixels=reader.prepared(part, way, images.names))
        for part, images in (("train", data.members), ("control", data.controls))
    )
    note = f"For matching, the files were prepared by {way}, since the candidates fit that better."
    return replace(data, members=members, controls=controls, notes=[*data.notes, note])
