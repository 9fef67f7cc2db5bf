"""A loaded network, and what its own library knows about its inputs and outputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torch import nn

from bench.models.preprocessing import Preprocessor

# One class for each image, several labels for each, or numbers to predict.
Task = Literal["classification", "multi-label", "regression"]


@dataclass(frozen=True)
class Network:
    """`sides` is the height and width that it was built for. `absent` names weights set to 0."""

    module: nn.Module
    notes: list[str] = field(default_factory=list)
    preprocessor: Preprocessor | None = None
    channels: int = 3
    sides: tuple[int, ...] | None = None
    class_names: list[str] = field(default_factory=list)
    task: Task | None = None
    files: list[Path] = field(default_factory=list)
    base: nn.Module | None = None  # an adapter's
    core: nn.Module | None = None  # the library's model, if `module` is a wrapper around it
    takes_bytes: bool = False
    absent: list[str] = field(default_factory=list)
