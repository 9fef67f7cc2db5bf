"""What the user says that training did to each image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.datasets.arrays import as_pixels
from bench.datasets.fitting import fitted, pillow_images
from bench.errors import InputError, unknown
from bench.models.data.reader import NORMALISED_BELOW
from bench.models.loading import LoadedModel
from bench.models.user_code import from_file, names_code
from bench.scoring.membership.views import NAMES, Augmentation


def named_augmentation(given: Any) -> list[Any]:
    """Check --augment, and return its names and the user's own functions of a Pillow image."""
    entries = [given] if isinstance(given, str) or callable(given) else list(given or ())
    chosen: list[Any] = []
    for entry in entries:
        if callable(entry):
            chosen.append(entry)
        elif names_code(entry):
            chosen.append(from_file(str(entry), "--augment"))
        else:
            chosen += [word.strip() for word in str(entry).split(",")]
    for name in (each for each in chosen if not callable(each) and each not in NAMES):
        raise InputError(f"--augment: {unknown('name', name, NAMES)}; or give FILE.py:NAME")
    if "none" in chosen and chosen.count("none") < len(chosen):
        raise InputError("--augment none goes with no other --augment")
    return chosen


def _applied(function: Callable[..., Any], model: LoadedModel, x: Tensor) -> Tensor:
    pictures = pillow_images(x.cpu().numpy())
    try:
        views = as_pixels(np.stack([fitted(each, x.shape[1:], function) for each in pictures]))
    except InputError as error:
        raise InputError(f"--augment: {error}") from None
    if (
        views.min() < NORMALISED_BELOW
    ):  # it ends with the normalisation, which the model has already
        views = model.denormalised(views)
    return torch.tensor(views, device=x.device)


def on_batches(chosen: Sequence[Any], model: LoadedModel) -> list[Augmentation]:
    """Make each function take a batch, and try it at once, so that a faulty one costs no time."""
    steps = [partial(_applied, each, model) if callable(each) else each for each in chosen]
    for step in filter(callable, steps):
        step(torch.full((1, *model.target.input_shape), 0.5))
    return steps
