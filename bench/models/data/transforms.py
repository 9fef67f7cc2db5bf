"""Which of the usual transforms brought the files to the model's input, if no --transform says.

A base's library has its own, but many people train with another. So a few training files are
prepared with each, and one replaces the first only if it is clearly better.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

from bench.datasets.fitting import ForBytes, Transform, resized
from bench.models.loading import LoadedModel

Merit = Callable[[np.ndarray], np.ndarray]  # gives a value for each image; higher is better
TRIAL_FILES = 24  # that each transform is tried on
CLEAR_GAIN = 3.0  # standard errors
MIDDLE = 224 / 256  # of the short side: the share that most recipes for ImageNet keep
OWN = "the model's own preprocessing"
GIVEN = "the given transform"
AS_OPENCV = "squash without smoothing, as OpenCV resizes"


def _middle_crop(height: int, width: int) -> Callable[[Image.Image], Image.Image]:
    def cut(image: Image.Image) -> Image.Image:
        whole = resized(image, round(height / MIDDLE), round(width / MIDDLE), True)
        left, top = round((whole.width - width) / 2), round((whole.height - height) / 2)
        return whole.crop((left, top, left + width, top + height))

    return cut


def usual_transforms(model: LoadedModel) -> dict[str, Transform]:
    """Return the transforms to try, by what a note calls them. The likeliest is first."""
    transforms: dict[str, Transform | None] = {
        OWN: model.transform,
        "crop": "crop",
        "squash": "squash",
        f"{OWN}, at this size": model.rescaled_transform,
    }
    if model.transform or model.rescaled_transform:
        transforms["a crop of the middle seven eighths"] = _middle_crop(
            *model.target.input_shape[1:]
        )
    return {
        name: ForBytes(each) if callable(each) else each
        for name, each in transforms.items()
        if each
    }


def clear_gain(gains: np.ndarray) -> float:
    """Return the mean of the files' gains, or 0 if it is not clearly above that."""
    mean = float(gains.mean())
    return mean if mean > CLEAR_GAIN * gains.std(ddof=1) / np.sqrt(len(gains)) else 0.0


def clearly_better(current: str, samples: dict[str, np.ndarray], merit: Merit) -> str:
    """Name the transform that clearly beats the `current` one, or else that one.

    `samples` holds the same files under each transform.
    """
    others = {
        name: pixels
        for name, pixels in samples.items()
        if np.abs(pixels - samples[current]).max() > 1 / 255
    }
    if not others or len(samples[current]) < 3:
        return current
    usual = merit(samples[current])
    gains = {name: clear_gain(merit(pixels) - usual) for name, pixels in others.items()}
    return max((name for name in gains if gains[name]), key=gains.__getitem__, default=current)
