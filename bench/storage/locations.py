"""Where the user's files were during a run. The tables, which get shared, hold only their names."""

import os
from pathlib import Path
from typing import Any

from bench.identity import digest
from bench.storage.store import Record, Store

SHELF = "places"  # the folder in which every release keeps them

Paths = dict[str, str]  # by option


def _key(row: dict[str, Any]) -> str:
    return digest(row["dataset_digest"], row["victim_digest"])


def _from_home(path: str) -> str:
    home = f"{Path.home()}{os.sep}"
    return f"~{os.sep}{path.removeprefix(home)}" if path.startswith(home) else path


def save_locations(store: Store, row: dict[str, Any], by_kind: dict[str, Paths]) -> None:
    """Store the paths of a row's dataset and victim, if it has any and they are new."""
    locations = {
        kind: {option: _from_home(path) for option, path in paths.items()}
        for kind, paths in by_kind.items()
    }
    stored = store.load(SHELF, _key(row))
    if any(locations.values()) and not (stored and stored.metadata == locations):
        store.save(SHELF, _key(row), Record(locations))


def load_locations(store: Store, row: dict[str, Any], kind: str) -> Paths:
    """Load the paths of a row's dataset or victim."""
    stored = store.load(SHELF, _key(row))
    paths = stored.metadata.get(kind, {}) if stored else {}
    return {option: os.path.expanduser(path) for option, path in paths.items()}
