"""Images as people store them, brought to one form or refused with the cause."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.datasets.stack import Pixels
from bench.errors import InputError
from bench.limits import MAX_AUDIT_IMAGE_VALUES, MAX_IMAGE_VALUES, MIN_IMAGE_SIDE

BATCH_VALUES = 2**21  # in one batch of images
MOST_CHANNELS = 4  # RGBA
DEPTHS = (8, 10, 12, 14, 16)  # the bits that cameras and scanners fill
ROUNDING = 1e-3  # how far a float image may stray outside [0, 1]


def check_image_shape(
    shape: tuple[int, ...], scored: bool = True, most: int = MAX_AUDIT_IMAGE_VALUES
) -> None:
    """Refuse a shape that is too large or, if its images will be `scored`, too small."""
    channels, height, width = shape
    if channels * height * width > most:
        side = round((most / 3) ** 0.5)
        raise InputError(
            f"images of {channels}x{height}x{width} are past the limit of "
            f"{most:,} values (3x{side}x{side})"
        )
    if scored and min(height, width) < MIN_IMAGE_SIDE:
        raise InputError(
            f"images of {height}x{width} are too small for SSIM's window of "
            f"{MIN_IMAGE_SIDE}x{MIN_IMAGE_SIDE} pixels"
        )


def _channels_first(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        if images.shape[2] <= MOST_CHANNELS:
            raise InputError(
                f"the layout of shape {images.shape} is ambiguous: it may be one H×W×C image or "
                "many too small for SSIM's window; save N×H×W, N×H×W×C or N×C×H×W"
            )
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            f"images of shape {images.shape} have no clear layout; save N×H×W, N×H×W×C or N×C×H×W"
        )
    first, last = (1 <= images.shape[axis] <= MOST_CHANNELS for axis in (1, 3))
    if first == last:
        why = "both axes could be" if first else "neither axis can be"
        raise InputError(
            f"the layout of shape {images.shape} is ambiguous: of the second and the last, "
            f"{why} the channels (1 to {MOST_CHANNELS})"
        )
    return images if first else images.transpose(0, 3, 1, 2)


def parts(images: Pixels) -> Iterator[np.ndarray]:
    """Yield the images unchanged, a few at a time."""
    step = max(1, BATCH_VALUES // max(1, int(np.prod(images.shape[1:]))))
    return (images[start : start + step] for start in range(0, len(images), step))


def extremes(images: Pixels) -> tuple[float, float]:
    """Return the least and the greatest value of all the images."""
    ends = np.array([(part.min(), part.max()) for part in parts(images)])
    return float(ends.min()), float(ends.max())


def full_scale(images: Pixels) -> int:
    """Return the value that stands for white, judged from all the images together."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"images must be numbers, not {images.dtype}")
    low, high = extremes(images)
    if not np.isfinite([low, high]).all():
        raise InputError("images hold NaN or infinite values")
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        return 1
    whole = images.dtype.kind != "f" or all(
        np.allclose(part, part.round(), rtol=0, atol=ROUNDING) for part in parts(images)
    )
    if whole and low >= 0 and high <= (65535 if images.dtype.str[1:] == "u2" else 255):
        return next(2**bits - 1 for bits in DEPTHS if high < 2**bits)
    raise InputError(
        f"pixel values run from {low:.4g} to {high:.4g}, so their scale is ambiguous; "
        "save whole numbers from 0 to 255, or floats in [0, 1], without normalisation"
    )


def scaled(images: np.ndarray, white: int) -> np.ndarray:
    """Return the images as uint8 if `white` is 255, and otherwise as float32 in [0, 1]."""
    if white == 255:
        return images if images.dtype == np.uint8 else images.round().astype(np.uint8)
    return (images.astype(np.float32) / np.float32(white)).clip(0, 1)


def _unflattened(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Shape flat rows as images, with the colours first or last: whichever is smoother."""
    channels, height, width = shape
    last = rows.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)

    def roughness(images: np.ndarray) -> float:
        sample = images[:50].astype(np.float32)
        return float(sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (2, 3)))

    return min(rows.reshape(-1, *shape), last, key=roughness)


def arranged(raw: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return N×C×H×W images, with C of 1 or 3.

    Alpha is dropped, as in training. Flat rows need a `shape`.
    """
    images = np.asarray(raw)
    if not images.size:
        raise InputError("there are no images")
    if shape and images.shape[1:] == (np.prod(shape),):
        return _unflattened(images, shape)
    images = _channels_first(images)
    return images[:, : 1 if images.shape[1] <= 2 else 3]


def tidy_images(raw: Any) -> np.ndarray:
    """Bring images of any usual layout and scale to N×C×H×W, in uint8 or float32."""
    images = arranged(raw)
    check_image_shape(images.shape[1:], most=MAX_IMAGE_VALUES)
    return scaled(images, full_scale(images))


def as_pixels(images: np.ndarray) -> np.ndarray:
    """Convert tidy images to contiguous float32 in [0, 1]."""
    pixels = np.ascontiguousarray(images, dtype=np.float32)
    return pixels / 255 if images.dtype == np.uint8 else pixels


def batches(images: Pixels) -> Iterator[np.ndarray]:
    """Yield tidy images as pixels, a few at a time, so that no float copy of them all is made."""
    return map(as_pixels, parts(images))


def mean_image(images: Pixels) -> np.ndarray:
    return np.asarray(sum(each.sum(0) for each in batches(images))) / np.float32(len(images))
