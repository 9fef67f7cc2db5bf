"""What a table says: which files it lists, which split each is in, and what may be their labels."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from bench.datasets.decoding.kinds import PICTURES, TO_NPZ, ends_with
from bench.datasets.listing.labellings import LABEL, Labelling, column_labellings
from bench.datasets.listing.paths import Finder, Places
from bench.datasets.listing.splits import of_one_split, part_named
from bench.datasets.listing.stores import Files, Inside, Refused
from bench.datasets.listing.tables import Table
from bench.datasets.spec import Part
from bench.datasets.unread import Unreadable
from bench.errors import InputError

PATH = re.compile(r"file|path|image|img|photo|picture|^(id|name|fname)$", re.IGNORECASE)
NO_INPUT = re.compile(r"mask|seg|annot|thumb", re.IGNORECASE)
SPLIT = re.compile(r"split|^(sub|data[ _]?)?set$|^(partition|usage|phase|stage)$", re.IGNORECASE)
FLAGGED = re.compile(r"is[ _]?(train|val|test)\w*", re.IGNORECASE)  # as fastai's is_valid
SAMPLED_ROWS = 50
MISSING = Refused(Unreadable("listed in the table, but not found"))


class NoFilesListed(InputError):
    """A table is sound, and says nothing of any file."""


@dataclass(frozen=True)
class Rows:
    """The files that a table lists for one part, and the names of those in its other splits."""

    tables: list[str]
    files: Files
    labellings: list[Labelling]
    other_splits: set[str]
    notes: list[str]


def _as_path(cell: Any) -> str:
    return str(cell) if isinstance(cell, str | int) else ""


def _found(table: Table, column: int, find: Finder) -> int:
    """Count the distinct files that a sample of a column's cells lead to, or hold."""
    rows = list(table.rows.values())
    cells = {_as_path(row[column]) for row in rows[:: 1 + len(rows) // SAMPLED_ROWS]}
    return sum(bool(cell and find(cell)) for cell in cells)


def _columns_of_files(table: Table, finders: list[Finder]) -> tuple[list[int], Finder]:
    """Return the columns that hold images or lead to the most files, and the way to read paths."""
    rows = list(table.rows.values())
    columns = range(len(rows[0]) if rows else 0)
    if held := [c for c in columns if any(isinstance(row[c], Inside) for row in rows)]:
        return held, finders[0]
    best: tuple[int, list[int], Finder] = 0, [], finders[0]
    for find in finders:
        counts = [_found(table, column, find) for column in columns]
        if (most := max(counts, default=0)) > best[0]:
            best = most, [c for c in columns if 2 * counts[c] > most], find
        if 2 * most >= len(rows[:: 1 + len(rows) // SAMPLED_ROWS]):
            break
    return best[1:]


def _may_be_a_file(cell: str) -> bool:
    return ends_with(cell, PICTURES) or bool(re.search(r"^\S*\d\S*$", cell))


def _with_header(table: Table, column: int, find: Finder) -> Table:
    """Take a CSV's header from the rows above its first file, which may also hold a title."""
    above = []
    for line, row in table.rows.items():
        if row[column] and find(row[column]):
            break
        if not _may_be_a_file(row[column]):
            above.append(line)

    def likeness(line: int) -> tuple[int, int]:
        named = (PATH.search(cell) or LABEL.search(cell) for cell in table.rows[line])
        return sum(map(bool, named)) + sum(map(bool, table.rows[line])), line

    if not above:
        width = len(next(iter(table.rows.values())))
        return Table(table.name, [f"column {index + 1}" for index in range(width)], table.rows)
    header = table.rows[line := max(above, key=likeness)]
    rows = {n: row for n, row in table.rows.items() if n > line and row != header}
    last = max(index for index, cell in enumerate(header) if cell)
    for number, row in rows.items():
        if any(row[last + 1 :]):
            raise InputError(
                f"line {number} has more cells than the header; quote those with commas"
            )
    return Table(table.name, header, rows)


def _column_of_inputs(header: list[str], columns: list[int]) -> int:
    """Choose among columns that all lead to files, as a row's number or its mask may."""
    for fits in (lambda name: name and not LABEL.search(name), PATH.search):
        columns = [column for column in columns if fits(header[column])] or columns
    columns = [column for column in columns if not NO_INPUT.search(header[column])] or columns
    return columns[0]


def _without_remarks(table: Table, column: int, find: Finder) -> Table:
    """Drop the rows that name no file, such as a total or the columns' units."""

    def like_a_path(cell: Any) -> bool:
        return isinstance(cell, Inside) or bool(re.search(r"[\d/\\.]", _as_path(cell)))

    cells = {line: row[column] for line, row in table.rows.items()}
    plain = {line for line, cell in cells.items() if not like_a_path(cell)}
    if 2 * len(plain) > len(cells):  # the ids are words, so any word may be a missing file's
        plain = {line for line in plain if not cells[line]}
    remarks = {line for line in plain if not (_as_path(cells[line]) and find(cells[line]))}
    return replace(table, rows={n: row for n, row in table.rows.items() if n not in remarks})


def _split_lines(table: Table, part: Part) -> tuple[int | None, set[int]]:
    """Return the column that puts the rows into splits, if any, and the lines of this part."""
    for column, name in enumerate(table.header or []):
        values = {line: str(row[column]).lower() for line, row in table.rows.items()}
        if flagged := FLAGGED.fullmatch(name):
            marked = {line for line, value in values.items() if value in ("true", "1", "yes")}
            wanted = marked if part_named(flagged[1]) == part else values.keys() - marked
            return column, wanted if marked and values.keys() - marked else set(values)
        splits = set(values.values())
        if SPLIT.search(name) or all(map(part_named, splits)):
            if chosen := of_one_split(splits, part):
                return column, {line for line, value in values.items() if value in chosen}
            if all(map(part_named, splits)):
                return column, set(values)
    return None, set(table.rows)


def _file_of(table: Table, line: int, cell: Any, find: Finder) -> str:
    """Return the name of a row's file, whether or not it is there."""
    if not (path := _as_path(cell)):  # it holds the image itself
        return f"{table.name}[{line}]"
    names = find(path)
    if names[1:]:
        raise InputError(f"line {line} may mean {len(names)} files; give its folder and suffix too")
    return names[0] if names else posixpath.join(posixpath.dirname(table.name), path)


def _cells(
    table: Table, lines: set[int], taken: tuple[int | None, ...]
) -> dict[str, dict[int, Any]]:
    """Return these lines' cells by their column's title, for the columns that are not `taken`."""
    counts, cells = Counter[str](), {}
    for index, title in enumerate(table.header or []):
        counts[title] += 1
        if title and index not in taken:
            unique = f"{title} ({counts[title]})" if counts[title] > 1 else title
            cells[unique] = {line: table.rows[line][index] for line in sorted(lines)}
    return cells


def rows_of(table: Table, places: Places, part: Part) -> Rows:
    """Find a table's files by what its cells lead to, whatever its columns are called."""
    if not table.rows:
        raise NoFilesListed("it is empty")
    own_part = part_named(posixpath.basename(table.name)) or part
    columns, find = _columns_of_files(table, places.finders(table.name, own_part))
    if not columns:
        raise NoFilesListed(
            "no column holds images, or paths that lead to files from the table's folder. If its "
            f"rows are pixels, use {TO_NPZ}"
        )
    if table.header is None:
        first = [row[column] for row in list(table.rows.values())[:1] for column in columns]
        table = _with_header(table, columns[first.index(max(first, key=bool))], find)
    header = table.header or []
    column = _column_of_inputs(header, columns)
    count, table = len(table.rows), _without_remarks(table, column, find)
    split_column, lines = _split_lines(table, part)
    names = {line: _file_of(table, line, row[column], find) for line, row in table.rows.items()}
    files: Files = {}
    for line in sorted(lines):
        cell = table.rows[line][column]
        files[names[line]] = (
            cell if isinstance(cell, Inside) else places.source(names[line]) or MISSING
        )
    cells = _cells(table, lines, (column, split_column))
    notes = []
    if remarks := count - len(table.rows):
        notes.append(f"{remarks} row(s) of {table.name} name no file")
    if len(columns) > 1:
        notes.append(f"the images are those of the column {header[column]!r}")
    if split_column is not None and len(lines) < len(table.rows):
        title = header[split_column]
        notes.append(
            f"only {len(lines)} of {len(table.rows)} rows were read, by the column {title!r}"
        )
    others = set(names.values()) - files.keys()
    return Rows([table.name], files, column_labellings(cells, names), others, notes)
