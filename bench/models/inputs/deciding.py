"""Deciding what the network is fed: by the flags, else by its own library, else by its base's."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bench.audit.request import AuditRequest
from bench.errors import InputError
from bench.models.inputs.normalised import Feeding, inner_scaling
from bench.models.inputs.parsing import parse_shape, parse_values
from bench.models.network import Network
from bench.models.preprocessing import Preprocessing, measure

Reader = Callable[[Image.Image], np.ndarray]
BYTES_BELOW = 0.1  # a network that shrinks its input by more than this expects 0 to 255


@dataclass(frozen=True)
class Fed:
    shape: tuple[int, ...]
    feeding: Feeding
    transform: Reader | None
    rescaled_transform: Reader | None
    notes: list[str]


def _told(values: Tensor) -> str:
    shown = values.flatten().double().round(decimals=6)
    return ", ".join(f"{v + 0:.4g}" for v in shown) if len(shown) < 4 else "an image"


def _usual(request: AuditRequest, source: Network, channels: int) -> Preprocessing | None:
    """An architecture's usual transform need not suit it: it may have been given one channel."""
    if not source.preprocessor:
        return None
    try:
        return measure(source.preprocessor, channels)
    except InputError as error:
        if source.preprocessor.saved and request.mean is None and request.std is None:
            raise InputError(f"{error}; give --mean, --std and --transform") from None
        return None


def _shape(
    request: AuditRequest, network: Network, source: Network, usual: Preprocessing | None
) -> tuple[int, ...]:
    """The size that the library feeds it, unless it was built for another than its base."""
    fed = usual and usual.sides
    sides = fed if fed and network.sides in (None, source.sides) else network.sides
    sides = (request.resize,) * 2 if request.resize else sides
    if not sides:
        raise InputError("the model has no configuration that gives its input; give --input-shape")
    return parse_shape((network.channels, *sides))


def _scales_inside(network: Network, source: Network, shape: tuple[int, ...]) -> float | None:
    """The network's own gain, if it scales its input otherwise than the library's model does."""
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


def feed(
    request: AuditRequest, network: Network, base: Network | None, shape: tuple[int, ...] | None
) -> Fed:
    saved = network.preprocessor and network.preprocessor.saved
    source = base if base and base.preprocessor and not saved else network
    usual = _usual(request, source, shape[0] if shape else network.channels)
    shape = shape or _shape(request, network, source, usual)
    seen = (shape[0], request.resize, request.resize) if request.resize else shape
    mean, std, order = torch.zeros(1, 1, 1), torch.ones(1, 1, 1), list(range(shape[0]))
    notes, own, rescaled = [], None, None
    unstated = request.mean is None and request.std is None
    if unstated and (gain := _scales_inside(network, source, seen)):
        std = std / 255 if gain < BYTES_BELOW else std
        top = 255 if gain < BYTES_BELOW else 1
        notes.append(f"The model scales its input itself, so it was fed values from 0 to {top}.")
    elif usual and source.preprocessor:
        mean, std, order = usual.mean, usual.std, usual.order
        if request.mean is None or request.std is None:
            notes.append(f"The normalisation is that of {source.preprocessor.name}.")
    mean = mean if request.mean is None else parse_values("--mean", request.mean, shape)
    std = std if request.std is None else parse_values("--std", request.std, shape)
    if usual and source.preprocessor and not request.resize:
        if usual.sides in (None, shape[1:]):
            own = partial(usual.pixels, sides=shape[1:])
        else:
            with contextlib.suppress(InputError):
                resized = measure(source.preprocessor, shape[0], shape[1:])
                rescaled = partial(resized.pixels, sides=shape[1:])
    notes.append(
        f"Inputs are {'x'.join(map(str, shape))} pixels in [0, 1], less a mean of {_told(mean)}, "
        f"over a deviation of {_told(std)}"
        + f", with the colours in the order {''.join('RGB'[c] for c in order)}"
        * (order != sorted(order))
        + f", enlarged to {request.resize} pixels" * bool(request.resize)
        + ". If training used others (--mean, --std), the candidates are wrong or tinted."
    )
    return Fed(shape, Feeding(mean, std, order, request.resize), own, rescaled, notes)
