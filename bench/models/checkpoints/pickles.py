"""Opening a file of `torch.save` with PyTorch's restricted unpickler."""

import argparse
import contextlib
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from bench.errors import InputError, describe
from bench.limits import MAX_CHECKPOINT_BYTES

SAFE_LINE = 'torch.save(model.state_dict(), "weights.pt")'
MOST_STAND_INS = 100
# A file that names these is not merely carrying notes, and its owner should know.
ALARMING = re.compile(
    r"(os|posix|nt|sys|subprocess|socket|shutil|runpy|importlib|pty)\.|"
    r"(builtins\.|__builtin__\.)?(eval|exec|compile|open|__import__)$"
)


class Inert:
    """Stands in for an object of any class that is not a tensor, and does nothing."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.is_module = isinstance(state, dict) and "_parameters" in state


def _refusal(path: Path, error: Exception) -> InputError:
    text = str(error)
    code = re.search(r"GLOBAL (\S+)|(TorchScript)", text)
    if code and isinstance(error, pickle.UnpicklingError | RuntimeError):
        return InputError(
            f"{path} holds a pickled model or other object ({code[1] or code[2]}), and loading "
            f"that could run code. Save the weights alone: {SAFE_LINE}"
        )
    if "Unsupported operand 149" in text:
        return InputError(
            f"{path} was saved with a pickle protocol of 4 or more, which PyTorch cannot load "
            f"without the risk of running code. Save it with the default protocol: {SAFE_LINE}"
        )
    if re.search("SETITEM|[Aa]ppend|extend lists|Can only build", text):
        return InputError(f"{path} holds a container that is not safe to load. Use {SAFE_LINE}")
    detail = "" if isinstance(error, pickle.UnpicklingError) else f" ({describe(error)[:120]})"
    return InputError(
        f"{path} is truncated, damaged, or neither a PyTorch, safetensors nor ONNX file{detail}"
    )


def _check_unpacked_size(path: Path) -> None:
    """PyTorch's older format is no zip, and needs no unpacking."""
    with contextlib.suppress(zipfile.BadZipFile, UnicodeError), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise InputError(f"{path} unpacks past the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB")


def load_pickle(path: Path) -> tuple[Any, list[str]]:
    """The content, and the classes and functions that it names and that got a stand-in."""
    ignored: list[str] = []
    _check_unpacked_size(path)
    while True:
        allowed: list[Any] = [argparse.Namespace, *((_stand_in(n), n) for n in ignored)]
        try:
            with (
                torch.serialization.safe_globals(allowed),
                warnings.catch_warnings(action="ignore"),
                path.open("rb") as file,
            ):
                return torch.load(file, "cpu", weights_only=True), ignored
        except Exception as error:  # a damaged pickle can raise anything
            named = re.search(r"GLOBAL (\S+) was not an allowed", str(error))
            name = named and (named[1] if "." in named[1] else f"builtins.{named[1]}")
            if not name or ALARMING.match(name) or name in ignored or ignored[MOST_STAND_INS:]:
                raise _refusal(path, error) from None
            ignored.append(name)


def _stand_in(name: str) -> Any:
    """PyTorch fills only plain containers, so a subclass of one gets a plain one."""
    if re.search(r"(?<=\.)\w*(dict|Dict|Munch|CfgNode|Counter)\w*$", name) and "omega" not in name:
        return type("Plain", (), {"__new__": lambda *_: OrderedDict()})
    return type("Inert", (Inert,), {})
