"""The owner's own images. Only scoring gets them, and nothing that an attack does rests on them."""

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets.arrays import batches, check_image_shape
from bench.datasets.spec import DataSpec
from bench.datasets.split import FEWEST_CONTROLS, MOST_CONTROLS
from bench.datasets.unread import count_causes, missed_images
from bench.errors import InputError
from bench.models.data.file_sets import FileSet
from bench.models.data.reader import FileReader
from bench.models.data.transforms import TRIAL_FILES
from bench.models.loading import LoadedModel
from bench.scoring.controls import copy_groups, near_copies, thumbnails
from bench.scoring.identifying import likenesses
from bench.scoring.images import Matches

DARK = 0.1  # no pixel brighter than this suggests a misread scale
FAINTLY_ALIKE = 0.3  # a file that no candidate is more like says nothing of how it was prepared
CONTROLS_SHARE = 0.4  # of the time for reading is kept for the controls


class NoTimeForControls(Exception):
    """Reading ended before enough controls were read, which is no fault of the input."""


@dataclass(frozen=True)
class Images(FileSet):
    """Files in groups: copies of a file, and the files of a burst, share a number in `groups`."""

    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    @property
    def distinct(self) -> int:
        return len(set(self.groups))

    def take(self, rows: Any) -> "Images":
        labellings = {name: labels[rows] for name, labels in self.labellings.items()}
        return Images(self.pixels.take(rows), self.names[rows], labellings, self.groups[rows])


@dataclass(frozen=True)
class OwnerData:
    """The training files (members), and the controls that are no copies of them."""

    members: Images
    controls: Images
    near_copies: int  # controls that were set aside as copies of training files
    notes: list[str]
    reader: FileReader  # which knows the files' hashes, and what was not read

    @property
    def unread_members(self) -> int:
        """How many training images may have been missed, in whole or in part."""
        return missed_images(self.reader.missed["train"], len(self.members))

    @property
    def unread_causes(self) -> str:
        """Why they were missed, in words that name no file."""
        return count_causes(self.reader.missed["train"])


def _in_content_order(files: FileSet, reader: FileReader) -> tuple[Images, np.ndarray]:
    """Sort the files by the hashes of their pixels, and return those too. Equal ones group."""
    hashes, brightest = [], 0.0
    for batch in batches(files.pixels):
        brightest = max(brightest, float(batch.max()))
        levels = (batch * 255).round().astype(np.uint8)
        hashes += [hashlib.sha256(image.tobytes()).hexdigest() for image in levels]
        reader.tick()
    if brightest < DARK:
        reader.notes.append("The images are nearly black: their scale may have been misread.")
    order, groups = np.argsort(hashes, kind="stable"), np.unique(hashes, return_inverse=True)[1]
    images = Images(files.pixels, files.names, files.labellings, groups)
    return images.take(order), np.array(hashes)[order]


def _with_near_copies_grouped(
    images: Images, small: np.ndarray, unrelated: np.ndarray, tick: Callable[[], object]
) -> Images:
    """Join near copies to the groups of exact ones. `small` and `unrelated` are thumbnails."""
    _, first, groups = np.unique(images.groups, return_index=True, return_inverse=True)
    distinct = small if len(first) == len(small) else small[first]
    return replace(images, groups=copy_groups(distinct, unrelated, tick)[groups])


def _read_both(spec: DataSpec, reader: FileReader, end: float) -> tuple[FileSet, FileSet]:
    assert spec.train_data and spec.control_data
    reader.open("train", Path(spec.train_data))
    reader.open("control", Path(spec.control_data))
    reader.choose_way(end)
    now = time.monotonic()
    train, train_white = reader.read("train", now + (1 - CONTROLS_SHARE) * (end - now))
    control, control_white = reader.read("control", end)
    if all(files.pixels.dtype.str[1:] == "u2" for files in (train, control)):
        train_white = control_white = max(train_white, control_white)  # 16 bits share one scale
    return reader.tidy("train", train, train_white), reader.tidy("control", control, control_white)


def read_owner_data(
    spec: DataSpec,
    model: LoadedModel,
    tick: Callable[[], object] = lambda: None,
    end: float = math.inf,
    exact: bool = False,
) -> OwnerData:
    """Read both sets of files as the model takes them. No file is opened after the time `end`."""
    check_image_shape(model.target.input_shape)
    reader = FileReader(model, spec.transform, tick, exact)
    train_files, control_files = _read_both(spec, reader, end)
    members, member_hashes = _in_content_order(train_files, reader)
    offered, control_hashes = _in_content_order(control_files, reader)

    unseen = np.flatnonzero(~np.isin(control_hashes, member_hashes))
    controls, small_members = offered.take(unseen[:MOST_CONTROLS]), thumbnails(members.pixels)
    if len(unseen):
        controls = controls.take(~near_copies(small_members, controls.pixels, tick))
    if len(controls) < FEWEST_CONTROLS:
        if reader.skipped["control"]:
            raise NoTimeForControls
        raise InputError("--control-data needs 2 or more images that are not in --train-data")
    small_controls = thumbnails(controls.pixels)
    members = _with_near_copies_grouped(members, small_members, small_controls, tick)
    unrelated = small_members[:MOST_CONTROLS]
    controls = _with_near_copies_grouped(controls, small_controls, unrelated, tick)

    notes, spare = reader.notes, max(0, len(unseen) - MOST_CONTROLS)
    if copies := len(offered) - spare - len(controls):
        notes.append(
            f"{copies} control(s) are copies or near copies of training files, and were set aside."
        )
    if repeats := len(controls) - controls.distinct:
        notes.append(f"{repeats} control(s) are copies or near copies of others, and count once.")
    if spare:
        notes.append(f"{spare} controls past the first {MOST_CONTROLS} were not used.")
    if skipped := reader.skipped["control"]:
        notes.append(describe_sample("--control-data", len(offered), skipped))
    return OwnerData(members, controls, copies, list(dict.fromkeys(notes)), reader)


def describe_sample(flag: str, read: int, skipped: int) -> str:
    return (
        f"Time was short, so only a random sample of {flag} was read: {read} files, and not "
        f"{skipped} more."
    )


def better_prepared(
    data: OwnerData, candidates: np.ndarray, matches: Matches, tick: Callable[[], object]
) -> OwnerData | None:
    """Read the files again with another usual transform, if the candidates clearly show that."""
    reader, best = data.reader, np.argsort(-np.nan_to_num(matches.likeness))[:TRIAL_FILES]
    names = data.members.names[best[matches.likeness[best] > FAINTLY_ALIKE]]
    reader.tick = tick
    better = reader.best_transform(lambda pixels: likenesses(pixels, candidates).max(1), names)
    if better == reader.chosen:
        return None
    members = replace(data.members, pixels=reader.prepared("train", better, data.members.names))
    controls = replace(
        data.controls, pixels=reader.prepared("control", better, data.controls.names)
    )
    note = (
        f"For matching, the files were prepared by {better}, since the candidates fit that better."
    )
    return replace(data, members=members, controls=controls, notes=[*data.notes, note])
