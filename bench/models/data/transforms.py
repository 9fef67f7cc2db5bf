"""Which of the usual ways brought the files to the model's input, where no --transform says so.

A base's library has its own way, but many people train with another. So a few training files are
prepared in each, and one replaces the first only if it is clearly better.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

from bench.datasets.fitting import ForBytes, Transform, resized
from bench.models.loading import AuditedModel

TRIED_ON = 24  # files
CLEARLY = 3.0  # standard errors
MIDDLE = 224 / 256  # of the short side: the share that most recipes for ImageNet keep
OWN = "the model's own preprocessing"


def _middle(height: int, width: int) -> Callable[[Image.Image], Image.Image]:
    def cut(image: Image.Image) -> Image.Image:
        whole = resized(image, round(height / MIDDLE), round(width / MIDDLE), True)
        left, top = round((whole.width - width) / 2), round((whole.height - height) / 2)
        return whole.crop((left, top, left + width, top + height))

    return cut


def usual_ways(audited: AuditedModel) -> dict[str, Transform]:
    """By what a note calls them. The likeliest is first."""
    ways: dict[str, Transform | None] = {
        OWN: audited.transform,
        "crop": "crop",
        "squash": "squash",
        f"{OWN}, at this size": audited.rescaled_transform,
    }
    if audited.transform or audited.rescaled_transform:
        ways["a crop of the middle seven eighths"] = _middle(*audited.target.input_shape[1:])
    return {name: ForBytes(e) if callable(e) else e for name, e in ways.items() if e}


def clearly_better(
    current: str, samples: dict[str, np.ndarray], merit: Callable[[np.ndarray], np.ndarray]
) -> str:
    """`samples` are the same files in each way, and `merit` gives a value for each file."""
    others = {n: e for n, e in samples.items() if np.abs(e - samples[current]).max() > 1 / 255}
    if not others or len(samples[current]) < 3:
        return current
    usual = merit(samples[current])
    gains = {name: merit(pixels) - usual for name, pixels in others.items()}
    clear = {
        name: gain.mean()
        for name, gain in gains.items()
        if gain.mean() > CLEARLY * gain.std(ddof=1) / np.sqrt(len(gain))
    }
    return max(clear, key=clear.__getitem__, default=current)
