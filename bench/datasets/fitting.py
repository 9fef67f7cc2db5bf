"""Bringing a picture of any size and mode to the shape of a model's input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from bench.datasets.arrays import arranged
from bench.errors import InputError, describe

# "crop", "squash", or the user's own function from a Pillow image to an image or a tensor.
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


def fitted(image: Image.Image, shape: tuple[int, ...], transform: Transform) -> np.ndarray:
    """Return the image as (C, H, W), with its own values: the scale is judged from all files."""
    channels, height, width = shape
    deep = image.mode.startswith(("I", "F"))
    whole = deep and image.mode != "F" and np.asarray(image).min() >= 0
    if deep:
        transform = "crop" if isinstance(transform, ForBytes) else transform
        image = Image.fromarray(np.asarray(image).astype(np.float32))
    else:
        image = image.convert("RGBA").convert("RGB" if channels == 3 else "L")
    if isinstance(transform, str):
        pixels = arranged(np.asarray(resized(image, height, width, transform == "crop"))[None])[0]
        pixels = pixels.round().clip(max=65535).astype(np.uint16) if whole else pixels
    else:
        try:
            pixels = arranged(np.asarray(transform(image))[None])[0]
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
