"""Where a run's files were. The tables, which get shared, hold only their names."""

import os
from pathlib import Path
from typing import Any

from bench.identity import digest
from bench.storage.store import Record, Store

Places = dict[str, dict[str, Any]]  # by kind, the options that the tables do not give in full


def _key(row: dict[str, Any]) -> str:
    return digest(row["dataset_digest"], row["victim_digest"])


def _from_home(path: str) -> str:
    home = f"{Path.home()}{os.sep}"
    return f"~{os.sep}{path.removeprefix(home)}" if path.startswith(home) else path


def save_places(store: Store, row: dict[str, Any], places: Places) -> None:
    short = {kind: {k: _from_home(v) for k, v in paths.items()} for kind, paths in places.items()}
    stored = store.load("places", _key(row))
    if any(short.values()) and not (stored and stored.facts == short):
        store.save("places", _key(row), Record(short))


def load_places(store: Store, row: dict[str, Any], kind: str) -> dict[str, str]:
    stored = store.load("places", _key(row))
    paths = stored.facts.get(kind, {}) if stored else {}
    return {key: os.path.expanduser(path) for key, path in paths.items()}
