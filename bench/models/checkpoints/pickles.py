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
from torch import _weights_only_unpickler, serialization

from bench.errors import InputError, describe
from bench.limits import MAX_CHECKPOINT_BYTES
from bench.models.checkpoints.formats import SAFE_LINE, refuse_other_frameworks

TORCH_MAGIC = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"  # with which its older format begins
MOST_STAND_INS = 100
OLD_FORMAT_PICKLES = 4  # a magic number, a version, the system, and then the content
# A file that names these is not merely carrying notes, and its owner should know.
ALARMING = re.compile(
    r"(os|posix|nt|sys|subprocess|socket|shutil|runpy|importlib|pty)\.|"
    r"(builtins\.|__builtin__\.)?(eval|exec|compile|open|__import__)$"
)


class Inert:
    """Stands in for an object of any class that is not a tensor, and only keeps its attributes."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


def _stand_in(name: str) -> Any:
    """Return a harmless class for this name. PyTorch can fill only plain dictionaries."""
    if re.search(r"(?<=\.)\w*(dict|Dict|Munch|CfgNode|Counter)\w*$", name) and "omega" not in name:
        return type("Plain", (), {"__new__": lambda *_: OrderedDict()})
    return type("Inert", (Inert,), {})


def _could_run_code(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} holds a pickled model or other object ({what}), and loading that could run code. "
        f"Save the weights alone: {SAFE_LINE}"
    )


def _refusal(path: Path, error: Exception) -> InputError:
    """Say why PyTorch did not load the file, and what to do."""
    text = str(error)
    if "Unsupported operand 149" in text:
        return InputError(
            f"{path} was saved with a pickle protocol of 4 or more, which PyTorch cannot load "
            f"without the risk of running code. Save it with the default protocol: {SAFE_LINE}"
        )
    if re.search("SETITEM|[Aa]ppend|extend lists|Can only build", text):
        return InputError(f"{path} holds a container that is not safe to load. Use {SAFE_LINE}")
    if zipfile.is_zipfile(path) and isinstance(error, pickle.UnpicklingError):
        return _could_run_code(path, "one that PyTorch's restricted loader refuses")
    return InputError(f"{path} is truncated or damaged ({describe(error)[:120]})")


def _check_saved_by_torch(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PK") or TORCH_MAGIC in start:
        return
    if start.startswith(pickle.PROTO):
        raise _could_run_code(path, "written by pickle or joblib, and not by torch.save")
    raise InputError(
        f"{path} is neither a PyTorch file, a safetensors file nor a file that ends in .onnx. "
        f"Export the model to ONNX, or save its weights: {SAFE_LINE}"
    )


def _check_unpacked_size(path: Path) -> None:
    """Refuse a zip that unpacks past the limit. PyTorch's older format is no zip."""
    with contextlib.suppress(zipfile.BadZipFile, UnicodeError), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_CHECKPOINT_BYTES:
            raise InputError(f"{path} unpacks past the limit of {MAX_CHECKPOINT_BYTES >> 30} GiB")


def _foreign_names(file: Any) -> list[str]:
    """List the classes and functions that the file names, and that PyTorch will not load."""
    if serialization._is_zipfile(file):
        return sorted(serialization.get_unsafe_globals_in_checkpoint(file))
    # The public function reads only zips, so its parts are applied to the older format.
    unpickler = _weights_only_unpickler
    named = set().union(*(unpickler.get_globals_in_pkl(file) for _ in range(OLD_FORMAT_PICKLES)))
    allowed = unpickler._get_allowed_globals() | unpickler._get_user_allowed_globals()
    return sorted(named - allowed.keys())


def load_pickle(path: Path) -> tuple[Any, list[str]]:
    """Return the file's content, and the classes and functions in it that got a stand-in."""
    _check_saved_by_torch(path)
    _check_unpacked_size(path)
    try:
        with (
            serialization.safe_globals([argparse.Namespace]),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
        ):
            foreign = _foreign_names(file)
            refuse_other_frameworks(path, foreign)
            if refused := [*filter(ALARMING.match, foreign), *foreign[MOST_STAND_INS:]]:
                raise _could_run_code(path, refused[0])
            file.seek(0)
            with serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
                return torch.load(file, "cpu", weights_only=True), foreign
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise _refusal(path, error) from None
