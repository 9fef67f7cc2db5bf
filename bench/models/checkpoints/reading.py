"""Finding the state dict in a file, or in a folder of shards."""

import argparse
import contextlib
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from bench.datasets.formats import refuse_foreign
from bench.datasets.numbering import natural_key
from bench.errors import InputError, describe, unknown
from bench.limits import MAX_AUDIT_PARAMETERS, MAX_CHECKPOINT_BYTES
from bench.models.checkpoints.pickles import SAFE_LINE, Inert, load_pickle

State = dict[str, Tensor]
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
USUAL_FILES = (
    "model.safetensors",
    "adapter_model.safetensors",
    "pytorch_model.bin",
    "adapter_model.bin",
)
WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+|(?<=\.)_orig_mod\.")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow)(?![a-z])", re.IGNORECASE)
SHARD = re.compile(r"-\d+-of-0*([2-9]|[1-9]\d+)\.")
LEARNED = re.compile("weight|bias|running_")  # a mask or a best loss may well be infinite
PACKED = "_packed_params._packed_params"


@dataclass(frozen=True)
class Checkpoint:
    """A state dict, with what its files say about it."""

    state: State
    notes: list[str]
    ordered: bool  # false if the format does not keep the order of the tensors
    files: list[Path]
    settings: dict[str, Any] = field(default_factory=dict)  # of timm's training script, if any


def check_parameters(parameters: int) -> None:
    """Refuse a model with more parameters than the limit."""
    if parameters > MAX_AUDIT_PARAMETERS:
        raise InputError(
            f"the model has {parameters:,} parameters, past the limit of {MAX_AUDIT_PARAMETERS:,}"
        )


def check_file(path: Path) -> None:
    """Refuse a file that is absent, empty, too large or in a format that is not read."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file")
    if not (size := path.stat().st_size):
        raise InputError(f"{path} is empty")
    if size > MAX_CHECKPOINT_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB")
    try:
        with contextlib.suppress(zipfile.BadZipFile, UnicodeError):  # it only resembles a zip
            refuse_foreign(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({describe(error)})") from None


def read_json(path: Path) -> dict[str, Any]:
    check_file(path)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({describe(error)})") from None


def _load(path: Path) -> tuple[Any, list[str], bool]:
    """Return a file's content, the objects that were ignored in it, and whether it keeps order."""
    check_file(path)
    with path.open("rb") as file:
        if file.read(9)[8:] != b"{":
            return *load_pickle(path), True
    try:
        tensors = safetensors.torch.load(path.read_bytes())
        names = sorted(tensors, key=natural_key)
        return {name: tensors[name] for name in names}, [], False
    except (safetensors.SafetensorError, OSError, KeyError) as error:
        raise InputError(f"{path} is truncated or damaged ({describe(error)})") from None


def _tensors(named: dict[str, Any]) -> State:
    """Keep the tensors. A quantised dense layer has its weight and bias in a pair."""
    found: State = {}
    for key, item in named.items():
        if key.endswith(PACKED) and isinstance(item, tuple):
            pairs = zip(("weight", "bias"), item, strict=False)
            found |= {key.removesuffix(PACKED) + k: v for k, v in pairs if isinstance(v, Tensor)}
        elif isinstance(item, Tensor):
            found[key] = item
    return found


def _state_dicts(value: object, where: tuple[str, ...] = ()) -> Iterator[tuple[str, State]]:
    """Yield each state dict with its place. Averaged weights under a prefix count as one."""
    if not isinstance(value, Mapping) or len(where) > 4:
        return
    named = {key: item for key, item in value.items() if isinstance(key, str)}
    groups: dict[tuple[str, ...], State] = {}
    for key, tensor in _tensors(named).items():
        top, _, rest = key.partition(".")
        apart = "." in rest and AVERAGED.search(top)
        groups.setdefault((*where, top) if apart else where, {})[rest if apart else key] = tensor
    for place, tensors in groups.items():
        if any(t.ndim > 1 and (t.is_floating_point() or "weight" in k) for k, t in tensors.items()):
            yield "/".join(place), tensors
    for key, item in named.items():
        if "optim" not in key.lower():
            yield from _state_dicts(item, (*where, key))


def _choose(path: Path, content: Any, key: str | None) -> tuple[State, list[str]]:
    """Return the state dict that `key` names, or else the only likely one, and notes."""
    found = dict(_state_dicts(content))
    values = [content, *(content.values() if isinstance(content, Mapping) else ())]
    if not found and any(isinstance(v, Inert) and vars(v).get("is_module") for v in values):
        raise InputError(
            f"{path} holds a pickled model, and loading that could run code. "
            f"Save the weights alone: {SAFE_LINE}"
        )
    plain = [place for place in found if not AVERAGED.search(place)]
    usual = [place for place in plain if all(k in USUAL_KEYS for k in place.lower().split("/"))]
    choices = usual or plain or list(found)
    if key is not None and not (choices := [p for p in found if f"/{p}".endswith(f"/{key}")]):
        raise InputError(f"--key: {unknown('state dict', key, filter(None, found))}")
    if not choices:
        raise InputError(f"{path} holds no state dict. Save one model's weights: {SAFE_LINE}")
    if choices[1:]:
        places = ", ".join(place or "the top level" for place in choices)
        raise InputError(f"{path} holds several state dicts ({places}); choose one with --key")
    chosen = choices[0]
    notes = [f"The weights are those under the key {chosen!r}."] if chosen else []
    return found[chosen], notes + _other_weights(content, list(found), chosen)


def _other_weights(content: Any, places: list[str], chosen: str) -> list[str]:
    """Return a note on each set of weights in the file that is not the chosen one."""
    notes = []
    for place in places:
        if place and place != chosen:
            kind = "averaged (EMA) weights" if AVERAGED.search(place) else "other weights"
            notes.append(f"The file also holds {kind}, not audited here: use --key {place}")
    for key, item in content.items():
        averaged = AVERAGED.search(str(key)) and isinstance(item, Mapping | list | Inert)
        if averaged and all(key not in place.split("/") for place in places):
            notes.append(f"The file may hold averaged (EMA) weights under {key!r}, with no names.")
    return notes


def _shards(folder: Path) -> list[Path]:
    """List the files that hold a folder's weights."""
    for index in sorted(folder.glob("*.index.json"), reverse=True):  # safetensors before bin
        names = set(dict(read_json(index).get("weight_map", {})).values())
        return [folder / Path(str(name)).name for name in sorted(names)]
    for name in USUAL_FILES:
        if (folder / name).exists():
            return [folder / name]
    for other in (*folder.glob("*.h5"), *folder.glob("*.keras"), *folder.glob("saved_model.pb")):
        check_file(other)
    raise InputError(f"{folder} holds neither {USUAL_FILES[0]} nor an index of shards")


def _timm_settings(content: Any) -> dict[str, Any]:
    """Return what timm's training script recorded, in the form of timm's config.json."""
    arguments = content.get("args") if isinstance(content, Mapping) else None
    if not isinstance(arguments, argparse.Namespace) or "gp" not in (given := vars(arguments)):
        return {}
    side, channels = given.get("img_size"), given.get("in_chans") or 3
    return given | {
        "architecture": given.get("model"),
        "global_pool": given["gp"],
        "model_args": given.get("model_kwargs"),
        "input_size": given.get("input_size") or side and (channels, side, side),
        "interpolation": given.get("interpolation") or None,
    }


def read_checkpoint(path: Path, key: str | None = None) -> Checkpoint:
    """Read the tensors as they were saved, without the prefixes of PyTorch's own wrappers."""
    if SHARD.search(path.name) and path.is_file():
        raise InputError(f"{path} is one shard of a checkpoint; give the folder that has them all")
    files = _shards(path) if path.is_dir() else [path]
    if path.is_dir() and not files:
        raise InputError(f"the index of shards in {path} names no file")
    contents, ignored, ordered = zip(*map(_load, files), strict=True)
    content = {k: v for each in contents for k, v in each.items()} if files[1:] else contents[0]
    state, notes = _choose(path, content, key)
    check_parameters(sum(tensor.numel() for tensor in state.values()))
    if names := sorted({name for each in ignored for name in each}):
        notes.append(f"Objects beside the weights were not loaded: {', '.join(names[:6])}.")
    if any(map(WRAPPERS.search, state)):
        notes.append("The prefixes module. and _orig_mod. were removed from the keys.")
    plain = {WRAPPERS.sub("", name): tensor for name, tensor in state.items()}
    return Checkpoint(plain, notes, all(ordered), files, _timm_settings(content))


def in_float32(checkpoint: Checkpoint) -> Checkpoint:
    """Convert every float to dense float32, and refuse weights that are not finite."""
    plain, notes = {}, list(checkpoint.notes)
    for name, tensor in checkpoint.state.items():
        if tensor.is_meta or tensor.is_complex():
            raise InputError(f"{name} is not a tensor of plain real numbers")
        tensor = tensor.detach().to_dense()
        plain[name] = tensor.to(torch.float32, copy=True) if tensor.is_floating_point() else tensor
        if LEARNED.search(name) and not plain[name].isfinite().all():
            raise InputError(f"{name} holds NaN or infinite values")
    kinds = {str(each.dtype) for each in checkpoint.state.values() if each.is_floating_point()}
    if kinds != {"torch.float32"}:
        notes.append(f"Weights in {', '.join(sorted(kinds))} were converted to float32.")
    return replace(checkpoint, state=plain, notes=notes)
