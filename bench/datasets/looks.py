"""What training code often does to a picture's values, before it resizes it.

Each look returns the very image that it was given if it does not apply to it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from bench.datasets.decoding.dicom import HEADER, displayed

Look = Callable[[Image.Image], Image.Image]


def is_deep(image: Image.Image) -> bool:
    """Whether an image has more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def as_stored(image: Image.Image) -> Image.Image:
    return image


def blue_first(image: Image.Image) -> Image.Image:
    if image.mode not in ("RGB", "RGBA"):
        return image
    red, green, blue, *alpha = image.split()
    return Image.merge(image.mode, (blue, green, red, *alpha))


def on_background(image: Image.Image, colour: str) -> Image.Image:
    if not image.has_transparency_data or is_deep(image):
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))


def _to_bytes(values: np.ndarray) -> Image.Image:
    above = values.astype(np.float64) - values.min()
    return Image.fromarray((above / (above.max() or 1) * 255).astype(np.uint8))


def stretched(image: Image.Image) -> Image.Image:
    """Make an image's least value black and its greatest white, if it has more than 8 bits."""
    return _to_bytes(np.asarray(image)) if is_deep(image) else image


def windowed(image: Image.Image) -> Image.Image:
    """Show a grey DICOM picture as a viewer does, and stretch that."""
    if HEADER not in image.info or image.mode == "RGB":
        return image
    try:
        return _to_bytes(displayed(image))
    except (ValueError, TypeError, AttributeError, IndexError):  # its window is not valid
        return stretched(image)


BLUE_FIRST = "with blue first (BGR), as OpenCV reads them"
LOOKS: dict[str, Look] = {  # by what a note calls them
    BLUE_FIRST: blue_first,
    "on a white background": partial(on_background, colour="white"),
    "on a black background": partial(on_background, colour="black"),
    "stretched from their own least to their own greatest value": stretched,
    "in the window that their DICOM header gives": windowed,
}
