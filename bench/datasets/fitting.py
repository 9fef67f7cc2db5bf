"""Bringing a picture of any size and mode to the shape of a model's input."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from bench.datasets.arrays import arranged
from bench.datasets.looks import is_deep, stretched
from bench.errors import InputError, describe

SAMPLE = "sample"
# "crop", "squash", SAMPLE, or a function from a Pillow image to an image or a tensor.
Transform = str | Callable[[Image.Image], Any]


@dataclass(frozen=True)
class ForBytes:
    """A transform that would clip a file of more than 8 bits. Such a file is cropped instead."""

    transform: Callable[[Image.Image], Any]

    def __call__(self, image: Image.Image) -> Any:
        return self.transform(image)


def resized(image: Image.Image, height: int, width: int, crop: bool) -> Image.Image:
    """Crop or squash to that size, rounding as torchvision does, so the pixels are training's."""
    across, down = width, height
    if crop and image.width * height > image.height * width:
        across = image.width * height // image.height
    elif crop:
        down = image.height * width // image.width
    left, top = round((across - width) / 2), round((down - height) / 2)
    whole = image.resize((across, down), Image.Resampling.BILINEAR)
    return whole.crop((left, top, left + width, top + height))


def sampled(image: Image.Image, height: int, width: int) -> Image.Image:
    """Squash to that size as OpenCV does by default: bilinearly, with no smoothing first."""
    box, way = (0, 0, *image.size), Image.Resampling.BILINEAR
    return image.transform((width, height), Image.Transform.EXTENT, box, way)


def _as_a_loader_gives(image: Image.Image, channels: int) -> Image.Image:
    """Drop alpha and take the model's channels. A file of more than 8 bits becomes floats."""
    if is_deep(image):
        return Image.fromarray(np.asarray(image).astype(np.float32))
    mode = "RGB" if channels == 3 else "L"
    return image if image.mode == mode else image.convert("RGBA").convert(mode)


def _by_owner(
    image: Image.Image, shape: tuple[int, ...], transform: Callable[[Image.Image], Any]
) -> np.ndarray:
    """Give the user's function the image as it is.

    Many such functions were written behind a loader that converts. One that then fails, or gives
    other channels than the model's, gets the converted image.
    """
    converted = _as_a_loader_gives(image, shape[0])
    if converted is not image:
        with suppress(Exception):
            values = np.asarray(transform(image.copy()))
            if values.size == np.prod(shape):
                return values
    return np.asarray(transform(converted.copy()))


def fitted(image: Image.Image, shape: tuple[int, ...], transform: Transform) -> np.ndarray:
    """Return the image as (C, H, W), with its own values: the scale is judged from all files.

    Negative whole numbers, as in a CT scan, have no such scale. Their file is stretched to bytes.
    """
    channels, height, width = shape
    is_owners = callable(transform) and not isinstance(transform, ForBytes)
    if image.mode == "I" and not is_owners and np.asarray(image).min() < 0:
        image = stretched(image)
    if is_deep(image) and isinstance(transform, ForBytes):
        transform = "crop"
    if isinstance(transform, str):
        plain = _as_a_loader_gives(image, channels)
        if transform == SAMPLE:
            small = sampled(plain, height, width)
        else:
            small = resized(plain, height, width, transform == "crop")
        pixels = arranged(np.asarray(small)[None])[0]
        if image.mode.startswith("I"):
            pixels = pixels.round().clip(max=65535).astype(np.uint16)
    else:
        try:
            if is_owners:
                values = _by_owner(image, shape, transform)
            else:
                values = np.asarray(transform(_as_a_loader_gives(image, channels)))
            pixels = arranged(values[None])[0]
        except Exception as error:
            raise InputError(f"the transform failed: {describe(error)}") from None
    if pixels.shape[1:] != (height, width) or len(pixels) > channels:
        raise InputError(f"the transform gave shape {pixels.shape}, but the input has {shape}")
    return pixels.repeat(channels // len(pixels), 0)


def pillow_images(images: np.ndarray) -> list[Image.Image]:
    if images.dtype != np.uint8:
        images = (images * 255).round().astype(np.uint8)
    planes = images.transpose(0, 2, 3, 1) if images.shape[1] == 3 else images[:, 0]
    return [Image.fromarray(each) for each in planes]


def fitted_array(
    images: np.ndarray, shape: tuple[int, ...], transform: Transform, always: bool = False
) -> np.ndarray:
    """Bring N×C×H×W images to that shape. Those of its size are transformed only if `always`."""
    if images.shape[1:] == shape and not always:
        return images
    if images.shape[2:] == shape[1:] and not always and (images == images[:, :1]).all():
        return images[:, :1].repeat(shape[0], 1)
    return np.stack([fitted(each, shape, transform) for each in pillow_images(images)])
