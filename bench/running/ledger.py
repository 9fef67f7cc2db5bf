"""A run's cells, and the files that show them: tables, pictures and logs."""

import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

from bench.identity import digest
from bench.planning.plan import Cell
from bench.planning.request import Request
from bench.storage.locations import Places, save_places
from bench.storage.ownership import CELL_FILES
from bench.storage.store import Record, Store, write_atomically
from bench.storage.tables import OUTDATED, Row, merit, name_of, read_rows, write_tables

WRITING_SHARE = 0.02  # of a run's time, at most, goes to rewriting the tables


def _identity(cell: Cell) -> dict[str, Any]:
    setting = cell.setting
    parts = {"dataset": setting.dataset, "victim": setting.victim, "attack": cell.attack}
    options = {
        kind: {"name": part.component.name, **part.component.options}
        for kind, part in parts.items()
    }
    for place in ("path", "root"):  # results get shared, and folders are nobody else's business
        if isinstance(options["dataset"].get(place), str):
            options["dataset"][place] = Path(options["dataset"][place]).name
    return {kind: part.label for kind, part in parts.items()} | {
        "n": setting.n,
        "seed": setting.seed,
        "knowledge": cell.knowledge,
        "oracle_tuned": False,
        "max_candidates": setting.budget,
        "data_source": setting.origin,
        "options": json.dumps(options),
        "dataset_digest": setting.pool.digest,
        "victim_digest": setting.victim.component.digest,
        "attack_digest": cell.attack.component.digest,
        "victim_key": setting.key,
        "candidates_key": cell.key,
    }


def _places(cell: Cell, identity: dict[str, Any]) -> Places:
    """The paths that `_identity` gives by their names alone."""
    shown, places = json.loads(identity["options"]), {}
    for kind, choice in (("dataset", cell.setting.dataset), ("victim", cell.setting.victim)):
        whole = choice.component.options | json.loads(choice.component.given)
        places[kind] = {
            key: value
            for key, value in whole.items()
            if isinstance(value, str)
            and value.startswith(("/", "~"))
            and value != shown[kind].get(key)
        }
    return places


def _file_stem(cell: Cell) -> str:
    """Readable, safe whatever the labels hold, and the cell's own."""
    words = re.sub(r"[^A-Za-z0-9-]+", "_", cell.title.replace("=", ""))[:120].strip("_")
    return f"{words}.{digest(cell.title, cell.key)[:8]}"


class Ledger:
    """Holds the request's cells, and the rows that earlier runs in the folder had besides."""

    def __init__(self, request: Request) -> None:
        self.folder, self.cells = request.folder, request.companions + request.cells
        self._identities = {cell: _identity(cell) for cell in self.cells}
        self.rows = {
            cell: Row(self._identities[cell] | {"status": "pending"}, {}) for cell in request.cells
        }
        pairs = {(c.setting.dataset.label, c.setting.victim.label): c for c in request.cells}
        for cell in pairs.values():
            identity = self._identities[cell]
            save_places(Store(self.folder), identity, _places(cell, identity))
        self._due, self._changed = 0.0, True
        self._earlier = {
            name_of(row.values): row
            for row in read_rows(self.folder)
            if row.values["status"] in ("ok", "skipped") or not request.whole
        }

    def _picture(self, cell: Cell) -> Path:
        return self.folder / "pictures" / f"{_file_stem(cell)}.png"

    def keep_picture(self, cells: list[Cell], scores: Record) -> Record:
        """Write the record's picture, and give the record with its checksum in its place."""
        arrays = dict(scores.arrays)
        content = arrays.pop("picture").tobytes()
        for cell in cells:
            write_atomically(self._picture(cell), content)
        return Record(scores.facts | {"picture": hashlib.sha256(content).hexdigest()}, arrays)

    def has_picture(self, cell: Cell, scores: Record) -> bool:
        path = self._picture(cell)
        content = path.read_bytes() if path.is_file() else b""
        return hashlib.sha256(content).hexdigest() == scores.facts["picture"]

    def add(self, cell: Cell, scores: Record) -> None:
        """A cell that was scored, or that ended otherwise if its facts say so."""
        values = self._identities[cell] | {"status": "ok"} | scores.facts
        if "picture" in values:
            values["picture"] = f"pictures/{self._picture(cell).name}"
        self.rows[cell], self._changed = Row(values, scores.under("samples/")), True

    def keep_log(self, cell: Cell, text: str) -> str:
        name = f"logs/{_file_stem(cell)}.log"
        write_atomically(self.folder / name, text.encode(errors="backslashreplace"))
        return name

    def _best_of_sweeps(self) -> list[Row]:
        sweeps: dict[tuple[object, str], list[Cell]] = {}
        for cell in self.cells:
            if cell.attack.swept:
                sweeps.setdefault((cell.setting, cell.attack.entry), []).append(cell)
        best = []
        for (_, entry), cells in sweeps.items():
            tried = [self.rows[cell] for cell in cells if cell in self.rows]
            scored = [row for row in tried if row.values["status"] == "ok"]
            ended = sum(row.values["status"] != "pending" for row in tried)
            if scored and ended == len(cells):
                winner = max(scored, key=lambda row: merit(row.values))
                changes = {
                    "attack": f"{entry}[best of sweep]",
                    "oracle_tuned": True,
                    "attack_seconds": sum(row.values["attack_seconds"] for row in scored),
                    "attack_digest": digest([cell.attack.component.digest for cell in cells]),
                }
                best.append(Row(winner.values | changes, winner.samples))
        return best

    def _carried(self) -> dict[tuple[Any, ...], Row]:
        """Earlier rows that this run does not replace, marked if it knows them to be outdated."""
        kinds, carried = ("dataset", "victim", "attack"), dict(self._earlier)
        digests = {
            (k, now[k]): now[f"{k}_digest"] for now in self._identities.values() for k in kinds
        }
        unstored = set()
        for cell, identity in self._identities.items():
            if cell in self.rows:
                carried.pop(name := name_of(identity), None)
                carried.pop((*name[:-1], f"{cell.attack.entry}[best of sweep]"), None)
            else:
                unstored.add(name_of(identity))
        for name, row in carried.items():
            then = {(kind, row.values[kind]): row.values[f"{kind}_digest"] for kind in kinds}
            changed = any(digests.get(key, old) != old for key, old in then.items())
            if row.values["status"] == "ok" and (changed or name in unstored):
                carried[name] = Row(row.values | {"reason": OUTDATED}, row.samples)
        return carried

    def table(self) -> list[Row]:
        rows = [self.rows[cell] for cell in self.cells if cell in self.rows]
        named = {name_of(row.values): row for row in rows + self._best_of_sweeps()}
        if not (carried := self._carried()):
            return list(named.values())
        named = carried | named
        return [named[name] for name in self._earlier | named if name in named]

    def write(self, now: bool = False) -> None:
        started = time.monotonic()
        if self._changed and (now or started >= self._due):
            write_tables(self.table(), self.folder)
            self._due = started + (time.monotonic() - started) / WRITING_SHARE
            self._changed = False

    def remove_stale_files(self) -> None:
        """Pictures and logs of cells that are no longer in the tables. The store keeps all."""
        named = (row.values.get(key) for row in self.table() for key in ("picture", "log"))
        current = {_file_stem(cell) for cell in self.rows} | {Path(n).stem for n in named if n}
        for path in (path for pattern in CELL_FILES for path in self.folder.glob(pattern)):
            if path.stem not in current:
                path.unlink(missing_ok=True)
