"""Images and labels as people store them, brought to one form or refused with the cause."""

from typing import Any

import numpy as np

from bench.errors import InputError
from bench.limits import MAX_IMAGE_VALUES, MIN_IMAGE_SIDE

MOST_CHANNELS = 4  # RGBA
ROUNDING = 1e-3  # how far a float image may stray outside [0, 1]


def check_image_shape(shape: tuple[int, ...], scored: bool = True) -> None:
    channels, height, width = shape
    if channels * height * width > MAX_IMAGE_VALUES:
        raise InputError(
            f"images of {channels}x{height}x{width} are past the limit of "
            f"{MAX_IMAGE_VALUES:,} values (3x256x256)"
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


def _known_range(images: np.ndarray) -> np.ndarray:
    """uint8, or float32 in [0, 1]."""
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind not in "biuf":
        raise InputError(f"images must be numbers, not {images.dtype}")
    if not np.isfinite(images).all():
        raise InputError("images hold NaN or infinite values")
    low, high = float(images.min()), float(images.max())
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        return images.astype(np.float32).clip(0, 1)
    if low >= 0 and high <= 255 and np.allclose(images, images.round(), rtol=0, atol=ROUNDING):
        return images.round().astype(np.uint8)
    if images.dtype == np.uint16:
        return (images / 65535).astype(np.float32)
    raise InputError(
        f"pixel values run from {low:.4g} to {high:.4g}, so their scale is ambiguous; "
        "save whole numbers from 0 to 255, or floats in [0, 1], without normalisation"
    )


def tidy_images(raw: Any) -> np.ndarray:
    """N×C×H×W with C of 1 or 3, uint8 or float32. Alpha is dropped, as training pipelines do."""
    images = np.asarray(raw)
    if not images.size:
        raise InputError("there are no images")
    images = _channels_first(images)
    images = images[:, : 1 if images.shape[1] <= 2 else 3]
    check_image_shape(images.shape[1:])
    return _known_range(images)


def as_pixels(images: np.ndarray) -> np.ndarray:
    """Tidy images as contiguous float32 in [0, 1]."""
    pixels = np.ascontiguousarray(images, dtype=np.float32)
    return pixels / 255 if images.dtype == np.uint8 else pixels


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Grey images as colour, or grey images that were stored as colour as grey."""
    if images.shape[1] == 1:
        return images.repeat(channels, 1)
    if channels == 1 and (images == images[:, :1]).all():
        return images[:, :1]
    if images.shape[1] != channels:
        raise InputError(f"the images are in colour, but the input has {channels} channel(s)")
    return images


def tidy_labels(raw: Any, count: int) -> np.ndarray:
    """One whole number or name per image."""
    labels = np.asarray(raw)
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"labels of shape {labels.shape} are not one class per image")
    if len(labels) != count:
        raise InputError(
            f"images and labels differ in length: {count} images, {len(labels)} labels"
        )
    if labels.dtype.kind in "SU":
        return labels.astype(str)
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError("labels must be whole numbers or names")
    return labels.astype(np.int64)
