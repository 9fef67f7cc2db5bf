"""Joining runs into one table of cells, without mixing what only shares a name."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench.report.tracks import in_tracks, protocol_of, shared_labels
from bench.storage.ranks import annotate, variants
from bench.storage.results import StoredRun, read_results
from bench.storage.schemas import CELL, KINDS


def _stack(runs: Sequence[StoredRun], published: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Put the runs' cells in one table, and their samples in another."""
    boards = [
        run.leaderboard.assign(run=index, folder=str(run.folder), published=run.folder == published)
        for index, run in enumerate(runs)
    ]
    cells = annotate(pd.concat(boards, ignore_index=True))
    cells = cells.assign(cell=cells.index, track_size=0, victim_changed=False, attack_changed=False)
    samples = pd.concat([run.samples.assign(run=index) for index, run in enumerate(runs)])
    return cells, samples.merge(cells[["run", *CELL, "cell"]], on=["run", *CELL])


def _tell_apart(cells: pd.DataFrame) -> pd.DataFrame:
    """Where a label stands for two things, add the digest or the budget of each to it."""
    cells = cells.copy()
    for kind in KINDS:
        digests = cells[f"{kind}_digest"].where(~cells.outdated)
        clash = (digests.groupby(cells[kind]).transform("nunique") > 1) & ~cells.outdated
        cells.loc[clash, kind] += " #" + digests[clash].str[:6]
    budgets = cells.groupby(["dataset", "victim", "n", "attack"]).max_candidates
    clash = budgets.transform("nunique") > 1
    cells.loc[clash, "attack"] += " (budget " + cells.loc[clash, "max_candidates"].astype(str) + ")"
    return cells


def _each_once(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep one of a cell that several runs have: the first that is current, scored or ended."""
    flaws = {
        "outdated": cells.outdated,
        "unscored": cells.status != "ok",
        "pending": cells.status == "pending",
    }
    best_first = pd.DataFrame(flaws).sort_values(list(flaws), kind="stable").index
    return cells.loc[best_first].drop_duplicates(CELL).sort_index()


def merge(runs: Sequence[StoredRun]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the runs' cells, each once, and their samples. The column `cell` joins the two.

    Runs of a protocol are joined by its published cells. The cells have the columns of `annotate`.
    """
    protocol = protocol_of(runs)
    published = protocol.published if protocol and protocol.is_published else None
    if published:
        runs = [*(run for run in runs if run.folder != published), read_results(published)]
    cells, samples = _stack(runs, published)
    if protocol:
        cells = in_tracks(cells, protocol)
    cells = _each_once(_tell_apart(cells))
    cells = cells.assign(variant=variants(cells))
    if protocol:
        cells = cells.assign(attack=shared_labels(cells))
    return cells, samples
