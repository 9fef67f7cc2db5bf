"""Putting a protocol's leaderboard into the package, and finding it there."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from bench.errors import InputError
from bench.planning.protocol import PROTOCOLS, Protocol
from bench.report.tracks import protocol_of
from bench.storage.about import About
from bench.storage.results import StoredRun
from bench.storage.schemas import CELL, LEADERBOARD, SAMPLES
from bench.storage.tables import cell_name, write_table

PLOTTED = [*CELL, "member", "margin", "ssim", "recovered"]  # the samples' columns that are kept
MOST_FAULTS_NAMED = 5


def folder_of(given: Path) -> Path:
    """Return the folder that a path means: a protocol's name stands for its published run."""
    protocol = PROTOCOLS.get(str(given))
    if not protocol or given.exists():
        return given
    if not protocol.is_published:
        raise InputError(f"this copy of trainrecon holds no published leaderboard of {given}")
    return protocol.published


def _expected_cells(protocol: Protocol) -> dict[tuple[Any, ...], dict[str, Any]]:
    """List the protocol's cells by name, with the digests and the budget that each must have."""
    return {
        (tracked.dataset, tracked.victim.label, tracked.n, tracked.seed, attack.label): {
            "dataset_digest": tracked.dataset_digest,
            "victim_digest": tracked.victim.component.digest,
            "attack_digest": attack.component.digest,
            "max_candidates": tracked.budget,
        }
        for tracked in protocol.tracked_victims
        for attack in tracked.references
    }


def _fault(row: dict[Any, Any] | None, expected: dict[str, Any], timeout: float) -> str | None:
    if row is None:
        return "missing"
    if row["status"] not in ("ok", "skipped"):
        return row["status"]
    if not expected.items() <= row.items():
        return "made from other data, options or code"
    return "past the time limit" if row["attack_seconds"] > timeout else None


def publish(run: StoredRun) -> Path:
    """Copy a run's tables into the package, if the installed code made every cell of its protocol.

    Other attacks in the folder stay behind, and so do all pictures and weights.
    """
    protocol = protocol_of([run])
    if not protocol or protocol.for_tuning:
        known = [each.name for each in PROTOCOLS.values() if not each.for_tuning]
        raise InputError(f"{run.folder} is not a run of {' or '.join(known)}")
    rows = {cell_name(row): row for row in run.leaderboard.to_dict("records")}
    cells = _expected_cells(protocol)
    faults = [
        "{} {} n={} seed={} {}: {}".format(*name, fault)
        for name, expected in cells.items()
        if (fault := _fault(rows.get(name), expected, protocol.grid.timeout))
    ]
    if faults:
        raise InputError(
            f"{len(faults)} of the {len(cells)} cells of {protocol.name} cannot be published; run "
            f"the grid again. {'; '.join(faults[:MOST_FAULTS_NAMED])}"
        )
    board = run.leaderboard.set_index(CELL).loc[list(cells)].reset_index()
    samples = run.samples.merge(board[CELL])[PLOTTED]
    schema = pa.schema([SAMPLES.field(name) for name in PLOTTED], SAMPLES.metadata)
    board = board.assign(picture=None, log=None, rank=None)
    About(protocol=protocol.name).write(protocol.published)
    for stem, table, form in (("samples", samples, schema), ("leaderboard", board, LEADERBOARD)):
        written = pa.Table.from_pandas(table, form, False).replace_schema_metadata(form.metadata)
        write_table(written, protocol.published / f"{stem}.parquet")
    return protocol.published
