"""The benchmark: datasets, grids, the runner, scoring and reports. See docs/plugins.md."""

import sys
from typing import TYPE_CHECKING, Any

from bench.datasets.interface import Dataset, register_dataset
from bench.errors import InputError
from bench.machine import share_cores
from bench.plugins.packages import prefer_our_packages

if TYPE_CHECKING:
    from bench.api import Results, Scores, Trial, attack, audit_model, load, run, score, train

share_cores()

__all__ = [
    "Dataset",
    "InputError",
    "Results",
    "Scores",
    "Trial",
    "attack",
    "audit_model",
    "load",
    "register_dataset",
    "run",
    "score",
    "train",
]


def _name_clashes() -> None:
    """One process cannot hold two modules of one name, so the user's must yield or be renamed."""
    from bench.terminal import warn

    for name, place in prefer_our_packages().items():
        clash = f"{place} has the name of trainrecon's package `{name}`"
        if name in sys.modules:
            raise InputError(f"{clash}; rename it, or use the command `trainrecon`")
        warn(f"{clash}; from here on, `import {name}` gives trainrecon's")


def __getattr__(name: str) -> Any:
    """The notebook API needs torch, which the command line should not wait for."""
    if name in __all__:
        _name_clashes()
        from bench import api

        return getattr(api, name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
