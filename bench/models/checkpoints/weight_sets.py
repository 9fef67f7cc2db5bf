"""The sets of weights in a checkpoint: the one to read, and all the others, which may leak too."""

import argparse
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError, unknown
from bench.models.checkpoints.formats import SAFE_LINE
from bench.models.checkpoints.pickles import Inert
from bench.models.network import WeightSets

State = dict[str, Tensor]
Place = tuple[str, ...]
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
# What training code calls a second copy of the network.
SECOND_COPY = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow|teacher)(?![a-z])", re.I)
OPTIMISER = re.compile(r"optim|^opt(_|$)", re.I)
COPY_IN_OPTIMISER = re.compile(r"(?<![a-z])(ema|swa|shadow|slow|ax|z)(?![a-z])", re.I)
PACKED = "_packed_params._packed_params"
DEEPEST = 4


def _items(value: object) -> list[tuple[str, Any]]:
    if isinstance(value, Inert | argparse.Namespace):
        value = vars(value)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    return [(str(key), item) for key, item in value.items()] if isinstance(value, Mapping) else []


def walk(content: object) -> Iterator[tuple[Place, Any]]:
    """Yield everything in a checkpoint once, with its place. Unloaded objects are entered too."""
    waiting: list[tuple[Place, Any]] = [((), content)]
    seen = set()
    while waiting:
        place, value = waiting.pop()
        if id(value) not in seen:
            seen.add(id(value))
            yield place, value
            waiting += [((*place, key), item) for key, item in reversed(_items(value))]


def _tensors(named: Mapping[Any, Any]) -> State:
    """Keep the tensors that have names. A quantised dense layer has its two in a pair."""
    found: State = {}
    for key, item in named.items():
        if str(key).endswith(PACKED) and isinstance(item, tuple):
            pairs = zip(("weight", "bias"), item, strict=False)
            found |= {key.removesuffix(PACKED) + k: v for k, v in pairs if isinstance(v, Tensor)}
        elif isinstance(key, str) and isinstance(item, Tensor):
            found[key] = item
    return found


def _size(state: State) -> int:
    """Count the values in a state's matrices."""
    matrices = (t for k, t in state.items() if t.is_floating_point() or "weight" in k)
    return sum(tensor.numel() for tensor in matrices if tensor.ndim > 1)


def _split(state: State, where: Place) -> Iterator[tuple[Place, State]]:
    """Part second copies under a prefix from the rest. A small layer of such a name is no copy."""
    groups: dict[str, State] = {}
    for key, tensor in state.items():
        if name := SECOND_COPY.search(key):
            end = key.find(".", name.end()) if "." in key[name.end() :] else name.end()
            groups.setdefault(key[:end], {})[key[end + 1 :]] = tensor
    plain = _size({key: tensor for key, tensor in state.items() if not SECOND_COPY.search(key)})
    copies = {prefix: group for prefix, group in groups.items() if 2 * _size(group) > plain}
    taken = tuple(prefix + mark for prefix in copies for mark in "._")
    if _size(rest := {key: tensor for key, tensor in state.items() if not key.startswith(taken)}):
        yield where, rest
    for prefix, group in copies.items():
        yield from _split(group, (*where, prefix))


def _is_optimiser(key: str, value: object) -> bool:
    return bool(OPTIMISER.search(key)) or isinstance(value, Mapping) and "param_groups" in value


def _state_dicts(value: object, where: Place = ()) -> Iterator[tuple[Place, State]]:
    """Yield each state dict with its place."""
    if not isinstance(value, Mapping | list | tuple) or len(where) > DEEPEST:
        return
    if isinstance(value, Mapping):
        yield from _split(_tensors(value), where)
    for key, item in _items(value):
        if not _is_optimiser(key, item):
            yield from _state_dicts(item, (*where, key))


def _chosen_key(path: Path, places: list[str], key: str | None) -> str:
    """Return the place that `key` names, or else the only likely one."""
    plain = [place for place in places if not SECOND_COPY.search(place)]
    usual = [place for place in plain if all(k in USUAL_KEYS for k in place.lower().split("/"))]
    choices = usual or plain or places
    if key is not None:
        choices = [key] if key in places else [p for p in places if p.endswith(f"/{key}")]
        if not choices:
            raise InputError(f"--key: {unknown('state dict', key, filter(None, places))}")
    if not choices:
        raise InputError(f"{path} holds no state dict. Save one model's weights: {SAFE_LINE}")
    if choices[1:]:
        listed = ", ".join(place or "the top level" for place in choices)
        raise InputError(f"{path} holds several state dicts ({listed}); choose one with --key")
    return choices[0]


def _is_among(tensor: Tensor, state: State) -> bool:
    """Whether the state holds these very values, under any name."""

    def kind(each: Tensor) -> tuple[object, ...]:
        return each.shape, each.dtype, each.layout, each.is_meta

    if tensor.layout != torch.strided or tensor.is_meta:
        return False
    return any(kind(own) == kind(tensor) and torch.equal(own, tensor) for own in state.values())


def _other_sets(content: object, found: dict[str, State], chosen: str) -> WeightSets:
    """List the weights beside the chosen ones, but for copies and an optimiser's moments."""
    own = found[chosen]
    shapes = {tensor.shape for tensor in own.values() if tensor.ndim > 1}

    def differs(state: State) -> bool:
        weights = any(t.shape in shapes or k.endswith("weight") for k, t in state.items())
        return weights and not all(_is_among(t, own) for t in state.values() if t.ndim)

    others = [place for place, state in found.items() if place != chosen and differs(state)]
    named = {id(tensor) for state in found.values() for tensor in state.values()}
    optimisers, unnamed = set(), {}
    for place, value in walk(content):
        if place and _is_optimiser(place[-1], value):
            optimisers.add(place)
        if isinstance(value, Tensor) and id(value) not in named and value.shape in shapes:
            in_optimiser = any(place[:depth] in optimisers for depth in range(len(place)))
            moment = in_optimiser and not COPY_IN_OPTIMISER.search("/".join(place))
            if not moment and not _is_among(value, own):
                unnamed[place[0]] = True
    return WeightSets(chosen, others, list(unnamed))


def choose_weights(path: Path, content: object, key: str | None) -> tuple[State, WeightSets]:
    """Return the state dict that `key` names, or else the only likely one, and what lies beside."""
    found = {"/".join(place): state for place, state in _state_dicts(content)}
    if not found and any(
        isinstance(v, Inert) and "_parameters" in vars(v) for _, v in walk(content)
    ):
        raise InputError(
            f"{path} holds a pickled model, and loading that could run code. "
            f"Save the weights alone: {SAFE_LINE}"
        )
    chosen = _chosen_key(path, list(found), key)
    return found[chosen], _other_sets(content, found, chosen)
