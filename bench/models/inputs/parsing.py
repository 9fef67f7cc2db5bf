"""What the user says about the model's inputs: their shape and their normalisation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.datasets.arrays import check_image_shape
from bench.errors import InputError, describe


def parse_shape(given: str | Sequence[int]) -> tuple[int, ...]:
    """Read --input-shape as (C, H, W)."""
    text = given if isinstance(given, str) else "x".join(map(str, given))
    parts = re.split(r"\s*[xX×,*]\s*|\s+", text.strip(" ()[]"))
    if len(parts) != 3 or not all(part.isdecimal() and int(part) for part in parts):
        raise InputError(f"--input-shape {text!r} must be CxHxW, such as 3x32x32")
    shape = tuple(map(int, parts))
    if shape[0] not in (1, 3):
        raise InputError(
            f"--input-shape {text!r} must be CxHxW with 1 or 3 channels, channels first"
        )
    check_image_shape(shape, scored=False)
    return shape


def parse_values(flag: str, given: Any, shape: tuple[int, ...]) -> Tensor:
    """Read --mean or --std: one value, one per channel, or an .npy of those or of an image."""
    text = str(given)
    try:
        if not isinstance(given, str | Path):
            values = np.array(given, np.float32).squeeze()
        elif text.lower().endswith(".npy"):
            values = np.load(text).astype(np.float32).squeeze()
        else:
            values = np.array(re.split(r"[,;\s]+", text.strip(" ()[],")), np.float32).squeeze()
    except (OSError, ValueError, EOFError, TypeError, AttributeError) as error:
        raise InputError(
            f"{flag} {text!r} is not numbers or an .npy file ({describe(error)})"
        ) from None
    channels, height, width = shape
    if values.shape in ((), (channels,)):
        values = values.reshape(-1, 1, 1)
    elif values.shape == (height, width, channels) != shape:
        values = values.transpose(2, 0, 1)
    elif values.shape == (channels * height * width,):
        values = values.reshape(shape)
    elif values.shape not in (shape, shape[1:]):
        raise InputError(
            f"{flag} has {values.size} values; give one, one for each of the {channels} "
            f"channel(s), or an image of shape {shape}"
        )
    if flag == "--std" and not (np.isfinite(values).all() and values.min() > 0):
        raise InputError("--std must be finite and above 0")
    if not np.isfinite(values).all():
        raise InputError(f"{flag} must be finite")
    if flag == "--mean" and values.max() > 1:
        raise InputError(
            f"--mean reaches {values.max():g}, but pixels are taken to be in [0, 1]: "
            "divide the mean and the deviation by 255"
        )
    return torch.tensor(np.ascontiguousarray(values))
