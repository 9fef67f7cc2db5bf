"""A loaded network, and what its own library knows about its inputs and outputs."""

from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from bench.datasets.labels import Task
from bench.models.preprocessing import Preprocessor

Shape = tuple[int, ...] | None  # of what a network itself reads, if that is known


@dataclass(frozen=True)
class WeightSets:
    """Which of a file's sets of weights was read, and which others it holds."""

    key: str = ""
    other_keys: list[str] = field(default_factory=list)  # each is a value for --key
    unnamed: list[str] = field(default_factory=list)  # places with weights that --key cannot load


@dataclass(frozen=True)
class Network:
    """A module as its files gave it, before any normalisation is put in front."""

    module: nn.Module
    notes: list[str] = field(default_factory=list)
    preprocessor: Preprocessor | None = None
    channels: int = 3
    sides: tuple[int, ...] | None = None  # the height and width that it was built for
    class_names: list[str] = field(default_factory=list)
    task: Task | None = None
    files: list[Path] = field(default_factory=list)
    base: nn.Module | None = None  # an adapter's
    base_name: str | None = None  # as its files name it
    core: nn.Module | None = None  # the library's model, if `module` is a wrapper around it
    takes_bytes: bool = False
    absent: list[str] = field(default_factory=list)  # weights that its files lack, which are 0
    unused: dict[str, Tensor] = field(default_factory=dict)  # its files' tensors that it lacks
    sets: WeightSets = field(default_factory=WeightSets)
