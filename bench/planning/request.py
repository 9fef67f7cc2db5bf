"""A run as it was asked for, checked before anything is trained."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import InputError, printable, unknown
from bench.planning.borrowed import check_borrowed_controls
from bench.planning.catalog import Catalog
from bench.planning.grid import Choice, Grid, expand, override, read_grid
from bench.planning.plan import Cell, plan_cells
from bench.planning.protocol import PROTOCOLS, Protocol, within_reach
from bench.planning.settings import all_settings
from bench.storage.about import About
from bench.storage.privacy import is_private_cell
from bench.terminal import warn

AXES = ("datasets", "victims", "attacks", "sizes", "seeds")


@dataclass(frozen=True)
class Request:
    """A checked grid. `companions` are shown if they are stored, but never computed."""

    grid: Grid
    folder: Path
    cells: list[Cell]
    companions: list[Cell]
    whole: bool  # no axis was replaced
    about: About
    device: str

    @property
    def private(self) -> bool:
        """Whether its results will show the user's own images."""
        settings = {cell.setting for cell in self.cells}
        names = {(each.dataset.component.name, each.victim.component.name) for each in settings}
        return any(is_private_cell(*each) for each in names)


def _left_out(original: Grid, chosen: list[Choice], catalog: Catalog) -> list[Choice]:
    """The grid's own attacks that an override left out, as far as they can still be loaded."""
    entries = {choice.entry for choice in chosen}
    found: list[Choice] = []
    for table in original.attacks:
        with contextlib.suppress(InputError):
            found += [c for c in expand("attack", [table], catalog) if c.entry not in entries]
    return found


def _in_protocol(
    protocol: Protocol | None, tracks: Sequence[str], overrides: dict[str, Any]
) -> dict[str, Any]:
    """The overrides, with tracks and the names of attacks turned into the grid's labels."""
    if tracks and not protocol:
        raise InputError(f"--track needs a grid that has tracks: {' or '.join(PROTOCOLS)}")
    if tracks and overrides.get("victims"):
        raise InputError("give --track or --victim, not both")
    if not protocol:
        return overrides
    return overrides | {
        "victims": protocol.victims_of(tracks) or overrides.get("victims"),
        "attacks": [
            e for name in overrides.get("attacks") or () for e in protocol.entries_of(name)
        ],
    }


def _about(cells: list[Cell], catalog: Catalog) -> About:
    parts = {
        "dataset": {cell.setting.dataset.label: cell.setting.dataset for cell in cells},
        "victim": {cell.setting.victim.label: cell.setting.victim for cell in cells},
        "attack": {cell.attack.label: cell.attack for cell in cells},
    }
    names = {kind: {each.component.name for each in parts[kind].values()} for kind in parts}
    return About(
        descriptions={
            kind: {e.name: printable(e.summary) for e in entries if e.name in names[kind]}
            for kind, entries in catalog.entries.items()
        },
        digests={
            kind: {label: each.component.digest for label, each in parts[kind].items()}
            for kind in ("victim", "attack")
        },
    )


def prepare(
    source: str | Path | Mapping[str, Any],
    out: str | Path | None,
    plugins: Sequence[str | Path],
    device: str = "cpu",
    **overrides: Any,
) -> Request:
    catalog = Catalog([Path(plugin) for plugin in plugins])
    name, original = read_grid(source, catalog)
    protocol = PROTOCOLS.get(source) if isinstance(source, str) else None
    overrides = _in_protocol(protocol, overrides.pop("tracks", None) or (), overrides)
    grid = override(original, catalog, **overrides)
    attacks = expand("attack", grid.attacks, catalog)
    grid, out_of_reach = within_reach(protocol, grid, catalog) if protocol else (grid, {})
    for track, reason in out_of_reach.items():
        warn(f"the track {track} is left out: {reason}")
    settings = all_settings(grid, catalog, len(attacks), device)
    for setting in settings:
        check_borrowed_controls(setting)
    cells = plan_cells(settings, attacks)
    if not cells:
        raise InputError("the grid has no cell: its `only` keys leave nothing")
    for failure in catalog.failures:
        warn(failure)
    left_out = _left_out(original, attacks, catalog)
    labels = [choice.label for choice in attacks + left_out]
    if grid.baseline not in (None, *labels):
        raise InputError(unknown("baseline", grid.baseline, labels))
    whole = not any(overrides.get(axis) for axis in AXES)
    folder = Path(out or f"results/{name}")
    companions = plan_cells(settings, left_out)
    facts = {"protocol": protocol.name if protocol else None, "left_out": out_of_reach}
    about = _about(companions + cells, catalog).model_copy(update=facts)
    return Request(grid, folder, cells, companions, whole, about, device)
