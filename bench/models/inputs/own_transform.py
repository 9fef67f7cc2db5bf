"""The user's own --transform, and the normalisation that it may end in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.datasets.arrays import ROUNDING
from bench.datasets.fitting import Transform, fitted
from bench.errors import InputError
from bench.models.user_code import from_file, names_code

DRAWS = 16  # of a transform that may be random: one of them leaves white as bright as it can be
LEAST_PROBE = 256  # pixels: a transform may crop without resizing


def given_transform(given: Any) -> Transform:
    """Check --transform, and load the function that it may name."""
    if callable(given) or given in ("crop", "squash"):
        return given
    if not names_code(given):
        raise InputError(f"--transform {given!r} must be crop, squash or FILE.py:NAME")
    return from_file(str(given), "--transform")


def _ends(transform: Callable[..., Any], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's least and greatest value, for pictures that are black or white."""
    mode, size = "RGB" if shape[0] == 3 else "L", (max(LEAST_PROBE, 2 * max(shape[1:])),) * 2
    plain = [Image.new(mode, size, colour) for colour in ("black", "white")]
    values = np.stack([fitted(image, shape, transform) for image in plain * DRAWS])
    return values.min((0, 2, 3)), values.max((0, 2, 3))


def closing_normalisation(
    transform: Transform, shape: tuple[int, ...]
) -> tuple[Tensor, Tensor] | None:
    """Measure the mean and the deviation that a transform ends with. None if it gives pixels."""
    if not callable(transform):
        return None
    try:
        with np.errstate(all="ignore"):
            low, high = _ends(transform, shape)
    except InputError:  # it needs real files, and reading those will report any fault
        return None
    if low.dtype.kind != "f" or not (high - low > ROUNDING).all():
        return None
    if low.min() > -ROUNDING and (high.max() < 1 + ROUNDING or np.allclose(high, 255)):
        return None
    gain = torch.tensor(high - low).float().view(-1, 1, 1)
    return -torch.tensor(low).float().view(-1, 1, 1) / gain, 1 / gain
