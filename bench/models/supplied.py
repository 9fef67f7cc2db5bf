"""Victims that come trained, with their own data: a grid neither sizes nor seeds them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.datasets.interface import Dataset
from victims.interface import BaseVictim
from victims.recipes.options import Augmentation

if TYPE_CHECKING:
    from torch import nn

    from bench.datasets.split import Split

# Options that name a file or a folder, alone or as FILE.py:NAME.
FILES = ("checkpoint", "train_data", "control_data")
PERHAPS_FILES = ("model", "base", "initial", "mean", "std", "transform")


@dataclass(frozen=True)
class Models:
    """A victim's models, which all take raw pixels. `initial` and `base` are None if unknown."""

    trained: nn.Module
    initial: nn.Module | None
    base: nn.Module | None
    input_shape: tuple[int, ...]
    num_classes: int


class Supplied(BaseVictim):
    """A victim that comes trained.

    Its dump holds `sha256`, the hash of the model's files, and only the names of its paths.
    """

    train_data: str
    control_data: str | None = None
    augment: list[Augmentation] = []  # what its training did, which informs its exposure

    @abstractmethod
    def models(self, device: str) -> Models:
        """Load its models onto that device."""

    @abstractmethod
    def split(self, controls: Dataset) -> Split:
        """Return its training files, and the images of that dataset which are not among them."""

    @abstractmethod
    def code_files(self) -> list[Path]:
        """List the user's Python files that it runs."""


def file_in(value: object) -> tuple[str, str]:
    """Split an option's text into the path that it may be, and what follows: ":NAME" or nothing."""
    text = value if isinstance(value, str) else ""
    path, mark, rest = text.partition(".py:")
    return (f"{path}.py", f":{rest}") if mark else (text, "")


def located(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Give a checkpoint's entry a name and a label, and resolve its paths from that folder."""
    if (
        not isinstance(entry.get("checkpoint"), str)
        or entry.get("name", "checkpoint") != "checkpoint"
    ):
        return entry
    found = {}
    for key in FILES + PERHAPS_FILES:
        name, rest = file_in(entry.get(key))
        path = (folder / Path(name).expanduser()).resolve()
        if name and (key in FILES or rest or path.exists()):
            found[key] = f"{path}{rest}"
    return {"name": "checkpoint", "label": Path(entry["checkpoint"]).stem} | entry | found
