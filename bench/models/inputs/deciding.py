"""Deciding what the network is fed: by the flags, else by its own library, else by its base's."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.errors import InputError
from bench.models.inputs.normalised import Normalisation, inner_scaling
from bench.models.inputs.own_transform import closing_normalisation, given_transform
from bench.models.inputs.parsing import parse_shape, parse_values
from bench.models.network import Network
from bench.models.preprocessing import Preprocessing, measure_preprocessing
from bench.models.spec import ModelSpec

ImageReader = Callable[[Image.Image], np.ndarray]  # gives C×H×W pixels in [0, 1]
BYTES_BELOW = 0.1  # a network that shrinks its input by more than this expects 0 to 255


@dataclass(frozen=True)
class Inputs:
    """What a network is fed. The transforms are those of `LoadedModel`."""

    shape: tuple[int, ...]
    normalisation: Normalisation
    transform: ImageReader | None
    rescaled_transform: ImageReader | None
    notes: list[str]


def _in_words(values: Tensor) -> str:
    shown = values.flatten().double().round(decimals=6)
    return ", ".join(f"{value + 0:.4g}" for value in shown) if len(shown) < 4 else "an image"


def _describe(shape: tuple[int, ...], normalisation: Normalisation) -> str:
    text = (
        f"Inputs are {'x'.join(map(str, shape))} pixels in [0, 1], less a mean of "
        f"{_in_words(normalisation.mean)}, over a deviation of {_in_words(normalisation.std)}"
    )
    if (order := normalisation.order) != sorted(order):
        text += f", with the colours in the order {''.join('RGB'[colour] for colour in order)}"
    if normalisation.size:
        text += f", enlarged to {normalisation.size} pixels"
    return f"{text}. If training used others (--mean, --std), the candidates are wrong or tinted."


def _library_preprocessing(spec: ModelSpec, source: Network, channels: int) -> Preprocessing | None:
    """Measure the preprocessing of the source's library, if it has one that works.

    An architecture's usual transform need not suit a model, which may have been given one channel.
    """
    if not source.preprocessor:
        return None
    try:
        return measure_preprocessing(source.preprocessor, channels)
    except InputError as error:
        if source.preprocessor.saved and spec.mean is None and spec.std is None:
            raise InputError(f"{error}; give --mean, --std and --transform") from None
        return None


def _default_shape(
    spec: ModelSpec, network: Network, source: Network, usual: Preprocessing | None
) -> tuple[int, ...]:
    """Return the shape that the library feeds it, unless it was built for another than its base."""
    library_sides = usual and usual.sides
    sides = (
        library_sides if library_sides and network.sides in (None, source.sides) else network.sides
    )
    sides = (spec.resize,) * 2 if spec.resize else sides
    if not sides:
        raise InputError("the model has no configuration that gives its input; give --input-shape")
    return parse_shape((network.channels, *sides))


def _own_gain(network: Network, source: Network, shape: tuple[int, ...]) -> float | None:
    """Return the network's gain, if it scales its input otherwise than the library's model does."""
    if network.takes_bytes:
        return 1 / 255
    gain, shift = inner_scaling(network.module, shape)
    usual = 1.0, 0.0
    if source.preprocessor:
        if source is network and source.preprocessor.saved:
            return None
        usual = inner_scaling(source.core or source.module, shape)
    same = math.isclose(gain, usual[0], rel_tol=1e-3) and abs(shift - usual[1]) < 1e-3
    return None if same or gain <= 0 else gain


def decide_inputs(
    spec: ModelSpec,
    network: Network,
    base: Network | None,
    shape: tuple[int, ...] | None,
    transform: Any = None,
) -> Inputs:
    """Settle the shape, the normalisation and the transform. `shape` is the user's, if given."""
    saved = network.preprocessor and network.preprocessor.saved
    source = base if base and base.preprocessor and not saved else network
    usual = _library_preprocessing(spec, source, shape[0] if shape else network.channels)
    shape = shape or _default_shape(spec, network, source, usual)
    inner_shape = (shape[0], spec.resize, spec.resize) if spec.resize else shape
    mean, std, order = torch.zeros(1, 1, 1), torch.ones(1, 1, 1), list(range(shape[0]))
    notes, own, rescaled = [], None, None
    unstated = spec.mean is None and spec.std is None
    if unstated and (gain := _own_gain(network, source, inner_shape)):
        std = std / 255 if gain < BYTES_BELOW else std
        top = 255 if gain < BYTES_BELOW else 1
        notes.append(f"The model scales its input itself, so it was fed values from 0 to {top}.")
    elif usual and source.preprocessor:
        mean, std, order = usual.mean, usual.std, usual.order
        if spec.mean is None or spec.std is None:
            notes.append(f"The normalisation is that of {source.preprocessor.name}.")
    mean = mean if spec.mean is None else parse_values("--mean", spec.mean, shape)
    std = std if spec.std is None else parse_values("--std", spec.std, shape)
    if transform and (closing := closing_normalisation(given_transform(transform), shape)):
        (mean, std), order = closing, sorted(order)  # what it gives is what the network was fed
        notes = ["The normalisation is the one that --transform ends in."]
    if usual and source.preprocessor and not spec.resize:
        if usual.sides in (None, shape[1:]):
            own = partial(usual.pixels, sides=shape[1:])
        else:
            with contextlib.suppress(InputError):
                resized = measure_preprocessing(source.preprocessor, shape[0], shape[1:])
                rescaled = partial(resized.pixels, sides=shape[1:])
    normalisation = Normalisation(mean, std, order, spec.resize)
    return Inputs(shape, normalisation, own, rescaled, [*notes, _describe(shape, normalisation)])
