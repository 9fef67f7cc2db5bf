"""Finding the images and their labels in a user's .npz file."""

import math
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets.decoding.kinds import HEAD, foreign
from bench.datasets.formats import check_unpacked_size
from bench.datasets.listing.splits import part_named
from bench.datasets.stack import IN_MEMORY, Pixels, Stack
from bench.errors import InputError, describe

LABEL_KEYS = re.compile(r"label|target|class|(^|_)y(_|$)|^arr_1$", re.IGNORECASE)
PART_WORDS = {"train": ("train",), "control": ("test", "val", "control", "unseen")}


@dataclass(frozen=True)
class Arrays:
    """The images under `key`, and their labels. Without labels, `unlabelled` says why."""

    key: str
    images: Pixels
    labels: np.ndarray | None
    unlabelled: str = ""


def _likeliest(keys: list[str], usual: str, part: str) -> list[str]:
    """Keep the keys that bear the usual name, or else the name of the part that is wanted."""
    named = ([key for key in keys if word in key.lower()] for word in PART_WORDS[part])
    return [usual] if usual in keys else next(filter(None, named), keys)


def _streamed(archive: zipfile.ZipFile, path: Path, key: str) -> Stack | None:
    """Read a large array of numbers an image at a time. Return None for any other array."""
    name = f"{key}.npy"
    if name not in archive.namelist() or (size := archive.getinfo(name).file_size) < IN_MEMORY:
        return None
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            (count, *shape), by_columns, kind = np.lib.format.read_array_header_1_0(file)
            if shape and not by_columns and kind.kind in "biuf":
                step = math.prod(shape) * kind.itemsize
                rows = (np.frombuffer(file.read(step), kind) for _ in range(count))
                return Stack.of(row.reshape(1, *shape) for row in rows)
    check_unpacked_size(path, size)
    return None


def _find(arrays: Any, path: Path, part: str, streamed: bool) -> Arrays:
    def readable(key: str) -> np.ndarray | None:
        try:
            return np.asarray(arrays[key])
        except ValueError as error:
            if "allow_pickle" in str(error):
                return None
            raise

    others = [key for key in arrays.files if not LABEL_KEYS.search(key)]
    found = {
        key: (_streamed(arrays.zip, path, key) if streamed else None) or readable(key)
        for key in _likeliest(others, "images", part)
    }
    keys = [key for key, array in found.items() if array is None or len(array.shape) > 1]
    if len(keys) != 1:
        raise InputError(
            f"{path} has no array 'images', and no single other; it has {arrays.files}"
        )
    if (images := found[keys[0]]) is None:
        raise InputError(
            f"{path}: {keys[0]!r} holds Python objects, which only a pickle could read; "
            "save one array of numbers, or a folder of images"
        )
    labels = [key for key in arrays.files if LABEL_KEYS.search(key)]
    if own := part_named(keys[0]):  # y_train does not label x_test
        labels = [key for key in labels if part_named(key) in (None, own)]
    names = _likeliest(labels, "labels", part)
    if len(names) != 1:
        return Arrays(keys[0], images, None, f"it has no array 'labels', only {arrays.files}")
    pickled = f"{names[0]!r} holds Python objects, which only a pickle could read: use .astype(str)"
    return Arrays(keys[0], images, readable(names[0]), pickled)


def read_npz(path: Path, part: str = "train", streamed: bool = False) -> Arrays:
    """Read images and labels. If the file has a training and a test set, `part` chooses."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        with path.open("rb") as file:
            if refusal := foreign(path.name, file.read(HEAD)):
                raise InputError(f"{path}: {refusal.cause}")
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(
                path, sum(member.file_size for member in archive.infolist()), streamed
            )
        with np.load(path) as arrays:
            return _find(arrays, path, part, streamed)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file ({describe(error)})") from None
