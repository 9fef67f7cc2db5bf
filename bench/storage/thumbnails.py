"""Small copies of a cell's first training images and of their matches, for the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bench.datasets.arrays import as_pixels
from bench.datasets.stack import Pixels
from bench.identity import digest
from bench.scoring.pictures import as_picture
from bench.storage.store import Record

SHELF = "lineups"  # the folder in which every release keeps them
COUNT = 10
LONGEST_SIDE = 96  # pixels


def thumbnails_key(row: Mapping[Any, Any]) -> str:
    """Return a cell's key. Its score is in it, since a plugin's data file is in no other key."""
    return digest(row["candidates_key"], row["ssim_mean"])


def _shrink(images: np.ndarray) -> np.ndarray:
    """Turn (N, C, H, W) pixels into (N, h, w, 3) bytes."""
    return np.stack([np.asarray(as_picture(each, LONGEST_SIDE).convert("RGB")) for each in images])


def make_thumbnails(images: Pixels, candidates: np.ndarray, matched: np.ndarray) -> Record:
    """Pair the first images with the candidates that scoring `matched`, or with a blank for −1."""
    true = as_pixels(images[:COUNT])
    matched, rebuilt = matched[: len(true)], np.ones_like(true)
    rebuilt[matched >= 0] = candidates[matched[matched >= 0]]
    return Record({}, {"true": _shrink(true), "rebuilt": _shrink(rebuilt)})
