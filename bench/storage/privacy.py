"""Which of a run's cells show the user's own images, and how to speak of them without names."""

import json
from collections.abc import Iterable

import pandas as pd

from bench.datasets.builtin import Folder, Npz
from bench.datasets.interface import REGISTERED

CHECKPOINT = "checkpoint"  # the victim that the user trained


def is_private_cell(dataset: str, victim: str) -> bool:
    """Whether a cell with these registered names shows the user's images.

    Only the datasets that come with trainrecon are public.
    """
    public = {
        name
        for name, cls in REGISTERED
        if cls.__module__.startswith("bench.datasets.") and cls not in (Npz, Folder)
    }
    return dataset not in public or victim == CHECKPOINT


def _names(board: pd.DataFrame) -> Iterable[tuple[str, str]]:
    for options in map(json.loads, board.options):
        yield options["dataset"]["name"], options["victim"]["name"]


def has_private_cells(board: pd.DataFrame) -> bool:
    return any(is_private_cell(*names) for names in set(_names(board)))


def anonymous_labels(board: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Give, by column, a stand-in for each label that may be the name of a user's file."""
    datasets: dict[str, str] = {}
    victims: dict[str, str] = {}
    for row, (dataset, victim) in zip(board.itertuples(), _names(board), strict=True):
        if is_private_cell(dataset, victim):
            datasets.setdefault(row.dataset, f"own data {len(datasets) + 1}")
        if victim == CHECKPOINT:
            victims.setdefault(row.victim, f"own model {len(victims) + 1}")
    return {"dataset": datasets, "victim": victims}
