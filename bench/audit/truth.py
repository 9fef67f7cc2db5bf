"""Scoring an audit against the owner's own images, after the attacks have ended."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.datasets.arrays import (
    as_pixels,
    check_image_shape,
    tidy_images,
    tidy_labels,
    with_channels,
)
from bench.datasets.files import read_folder, read_npz
from bench.datasets.split import MOST_CONTROLS
from bench.errors import InputError
from bench.scoring.images import Matches, match_decoys, match_images
from bench.scoring.pictures import gallery


@dataclass(frozen=True)
class NamedImages:
    pixels: np.ndarray
    names: list[str]
    fingerprints: list[bytes]

    def take(self, rows: list[int]) -> "NamedImages":
        return NamedImages(
            self.pixels[rows], [self.names[i] for i in rows], [self.fingerprints[i] for i in rows]
        )


@dataclass(frozen=True)
class Leak:
    name: str
    candidate: int
    ssim: float
    rival_ssim: float


@dataclass(frozen=True)
class Scored:
    names: list[str]
    matches: Matches
    leaks: list[Leak]
    false_recovered: int
    decoys: int
    picture: bytes

    @property
    def count(self) -> int:
        return len(self.names)


def _read(flag: str, path: Path, shape: tuple[int, ...]) -> NamedImages:
    """In an order set by their content, so that how they were stored changes no score."""
    try:
        if path.is_dir():
            pixels, names = read_folder(path, shape)
        else:
            raw, labels = read_npz(path, need_labels=False)
            pixels = as_pixels(with_channels(tidy_images(raw), shape[0]))
            if labels is not None:
                tidy_labels(labels, len(pixels))
            if pixels.shape[1:] != shape:
                raise InputError(
                    f"its images have shape {pixels.shape[1:]}, but the input has {shape}"
                )
            names = [f"{path.name}[{index}]" for index in range(len(pixels))]
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
    prints = [
        hashlib.sha256((image * 255).round().astype(np.uint8).tobytes()).digest()
        for image in pixels
    ]
    return NamedImages(pixels, names, prints).take(
        sorted(range(len(names)), key=prints.__getitem__)
    )


def read_truth(
    train: Path | None, control: Path | None, shape: tuple[int, ...]
) -> tuple[NamedImages, NamedImages] | None:
    if not (train or control):
        return None
    if not (train and control):
        raise InputError(
            "--train-data and --control-data go together: a match counts only if it beats "
            "the images that the model never saw"
        )
    check_image_shape(shape)
    members, controls = _read("--train-data", train, shape), _read("--control-data", control, shape)
    seen = set(members.fingerprints)
    unseen = [i for i, fingerprint in enumerate(controls.fingerprints) if fingerprint not in seen]
    if len(unseen) < 2:
        raise InputError("--control-data needs 2 or more images that are not in --train-data")
    return members, controls.take(unseen[:MOST_CONTROLS])


def score_audit(members: NamedImages, controls: NamedImages, candidates: np.ndarray) -> Scored:
    matches = match_images(members.pixels, controls.pixels, candidates)
    decoys = match_decoys(len(members.names), controls.pixels, candidates)
    leaks = [
        Leak(
            members.names[i],
            int(matches.candidate[i]),
            float(matches.ssim[i]),
            float(matches.rival_ssim[i]),
        )
        for i in np.argsort(-matches.ssim)
        if matches.recovered[i]
    ]
    picture = gallery(members.pixels, controls.pixels, candidates, matches)
    return Scored(
        members.names, matches, leaks, int(decoys.recovered.sum()), len(decoys.recovered), picture
    )
