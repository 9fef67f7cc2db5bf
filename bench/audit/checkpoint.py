"""Finding the state dict in a file. No code from the file ever runs."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from bench.errors import InputError, describe
from bench.limits import MAX_AUDIT_PARAMETERS, MAX_CHECKPOINT_BYTES

State = dict[str, Tensor]
SAFE_LINE = 'torch.save(model.state_dict(), "weights.pt")'
USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+|(?<=\.)_orig_mod\.")
# Plain data that training checkpoints often hold beside the weights.
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8", "u4", "?")),
]


def _load(path: Path) -> object:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        with safetensors.safe_open(path, "pt") as tensors:
            # The format keeps no order, so put layer 2 before layer 10.
            names = sorted(
                tensors.keys(), key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(9), name)
            )
            check_size(sum(int(np.prod(tensors.get_slice(name).get_shape())) for name in names))
            return {name: tensors.get_tensor(name) for name in names}
    with torch.serialization.safe_globals(HARMLESS), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


def check_size(parameters: int) -> None:
    if parameters > MAX_AUDIT_PARAMETERS:
        raise InputError(
            f"the model has {parameters:,} parameters, past the limit of {MAX_AUDIT_PARAMETERS:,}"
        )


def _state_dicts(
    value: object, where: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], State]]:
    if not isinstance(value, Mapping) or len(where) > 4:
        return
    named = {key: item for key, item in value.items() if isinstance(key, str)}
    tensors = {key: item for key, item in named.items() if isinstance(item, Tensor)}
    if any(tensor.ndim > 1 and tensor.is_floating_point() for tensor in tensors.values()):
        yield where, tensors
    for key, item in named.items():
        if "optim" not in key.lower():
            yield from _state_dicts(item, (*where, key))


def read_state(path: Path) -> tuple[State, list[str]]:
    """The weights in float32 under their plain names, and what was assumed to get them."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file")
    if not (size := path.stat().st_size):
        raise InputError(f"{path} is empty")
    if size > MAX_CHECKPOINT_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB")
    try:
        content = _load(path)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        code = re.search(r"GLOBAL (\S+)|(TorchScript)", str(error))
        if code and isinstance(error, pickle.UnpicklingError | RuntimeError):
            raise InputError(
                f"{path} holds a pickled model or other object ({code[1] or code[2]}), and loading "
                f"that could run code. Save the weights alone: {SAFE_LINE}"
            ) from None
        detail = "" if isinstance(error, pickle.UnpicklingError) else f" ({describe(error)[:120]})"
        raise InputError(
            f"{path} is truncated, damaged, or neither a PyTorch nor a safetensors file{detail}"
        ) from None

    found = dict(_state_dicts(content))
    usual = [where for where in found if where and all(key.lower() in USUAL_KEYS for key in where)]
    choices = usual or list(found)
    if len(choices) != 1:
        places = ", ".join("/".join(where) or "the top level" for where in choices)
        problem = f"several state dicts ({places})" if choices else "no state dict"
        raise InputError(f"{path} holds {problem}. Save one model's weights: {SAFE_LINE}")
    where, state = choices[0], found[choices[0]]
    check_size(sum(tensor.numel() for tensor in state.values()))

    notes = [f"The weights are those under the key {'/'.join(where)!r}."] if where else []
    if any(map(WRAPPERS.search, state)):
        notes.append("The prefixes module. and _orig_mod. were removed from the keys.")
    kinds = {str(tensor.dtype) for tensor in state.values() if tensor.is_floating_point()}
    if kinds != {"torch.float32"}:
        notes.append(f"Weights in {', '.join(sorted(kinds))} were converted to float32.")
    plain = {}
    for name, tensor in state.items():
        if tensor.is_meta or tensor.is_quantized or tensor.is_complex():
            raise InputError(f"{path}: {name} is not a tensor of plain real numbers")
        tensor = tensor.detach().to_dense()
        tensor = tensor.to(torch.float32, copy=True) if tensor.is_floating_point() else tensor
        if not tensor.isfinite().all():
            raise InputError(f"{path}: {name} holds NaN or infinite values")
        plain[WRAPPERS.sub("", name)] = tensor
    return plain, notes
