"""The ways in which files may be labelled: by a level of their folders, or by a table's column."""

import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.datasets.decoding.kinds import ARCHIVES, ends_with
from bench.datasets.labels import tidy_targets
from bench.errors import InputError

LABEL = re.compile(r"label|class|categor|target|^y$", re.IGNORECASE)
SUBJECT = re.compile(
    r"(sub(j|ject)?|patient|person|participant|user|site|session|case|study|id|p|s)[-_ ]?\d+", re.I
)
NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})|-?0,\d+")  # "1,234" may be a thousand
MOST_COLUMNS = 20  # that are each tried as the labels
OUTER = "outer folder"
INNER = "inner folder"
JOINED = "all columns of numbers"


@dataclass(frozen=True)
class Labelling:
    """A label for each file that has one. It is `likely` if its name or its place suggests it."""

    name: str
    labels: dict[str, Any]
    likely: bool = False

    @property
    def varies(self) -> bool:
        return len(set(map(str, self.labels.values()))) > 1

    def targets(
        self, files: Sequence[str], width: int = 0, known: Sequence[str] = ()
    ) -> np.ndarray:
        """Return these files' labels as an array.

        Lists of classes become rows of a model's `width`, in the order of its `known` names.
        """
        values = [self.labels[file] for file in files]
        if any(isinstance(value, list) for value in values):
            lists = [value if isinstance(value, list) else [value] for value in values]
            return tidy_targets(_as_rows(lists, width, known), len(values))
        return tidy_targets(np.array(values), len(values))


def _as_rows(lists: list[list[Any]], width: int, known: Sequence[str]) -> np.ndarray:
    """Stack rows of numbers, or mark each list's classes in a row."""
    items = {item for each in lists for item in each}
    numbered = all(isinstance(item, int) and item >= 0 for item in items)
    even = len(set(map(len, lists))) == 1 and not any(isinstance(item, str) for item in items)
    whole_rows = len(lists[0]) > 1 and (items <= {0, 1} or len(lists[0]) == width)
    if even and (whole_rows or not numbered):
        return np.array(lists, np.float32)
    order: Sequence[Any] = known if items <= set(known) else sorted(items, key=str)
    if numbered and max(items, default=0) < max(width, len(items)):
        order = range(max(width, len(items)))
    return np.array([[item in each for item in order] for each in map(set, lists)], np.float32)


def _value(cell: Any) -> Any:
    """Return a cell as a number, a name or a list of those, or None if it holds no label."""
    if isinstance(cell, str) and cell.startswith("["):
        with contextlib.suppress(ValueError):
            cell = json.loads(cell.replace("'", '"'))
    if isinstance(cell, list):
        return cell if all(isinstance(item, str | int | float) for item in cell) else None
    if isinstance(cell, str):
        if cell.lower() in ("true", "false"):
            return int(cell.lower() == "true")
        with contextlib.suppress(ValueError):
            if "_" not in cell:
                cell = float(cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell)
    if isinstance(cell, int | float):
        return None if not math.isfinite(cell) else int(cell) if cell % 1 == 0 else cell
    return unicodedata.normalize("NFC", cell) if cell and isinstance(cell, str) else None


def _refuse_dirty_numbers(values: dict[int, Any], words: set[int]) -> None:
    """Refuse a few words among measurements, or a spreadsheet's errors, which are no classes."""
    measured = any(isinstance(value, float) for value in values.values())
    for line in sorted(words):
        if 2 * len(words) < len(values) and (measured or values[line].startswith("#")):
            raise InputError(f"line {line} is no plain number, such as 1200.5, and the others are")


def _column(cells: dict[int, Any], files: dict[int, str]) -> dict[str, Any]:
    """Return each file's label, from a column's cells and the files of their lines."""
    values = {line: value for line, cell in cells.items() if (value := _value(cell)) is not None}
    words = {line for line, value in values.items() if isinstance(value, str)}
    if len(words) < len(values) and all(values[line].lower() in NO_NUMBER for line in words):
        values = {line: value for line, value in values.items() if line not in words}
    elif words:
        _refuse_dirty_numbers(values, words)
        values = {n: v if isinstance(v, list | str) else str(cells[n]) for n, v in values.items()}
    labels: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for line, value in values.items():
        if labels.setdefault(files[line], value) != value:
            raise InputError(f"line {line} gives its file another label than an earlier line does")
        is_word = isinstance(value, str) and len(value) > 1  # "a" and "A" may be two letters
        if is_word and spellings.setdefault(value.casefold(), value) != value:
            raise InputError(f"line {line} has an earlier line's label in other capitals")
    return labels


def _joined(columns: dict[str, dict[str, Any]]) -> Labelling | None:
    """Give each file a row, from the columns of zeros and ones or else from all of numbers."""
    numbers = [c for c in columns.values() if all(isinstance(v, int | float) for v in c.values())]
    marks = [column for column in numbers if set(column.values()) <= {-1, 0, 1}]
    chosen = marks if marks[1:] else numbers
    if not chosen[1:]:
        return None
    files = [file for file in chosen[0] if all(file in column for column in chosen)]
    rows = {f: [max(c[f], 0) if marks[1:] else float(c[f]) for c in chosen] for f in files}
    return Labelling(JOINED, rows, len(marks) > 1 and 2 * len(marks) > len(columns))


def column_labellings(cells: dict[str, dict[int, Any]], files: dict[int, str]) -> list[Labelling]:
    """Offer each column as the labels. Those whose titles say so are likely, or else all are."""
    named = [title for title in cells if title.lower() in ("label", "labels")]
    named = named or [title for title in cells if LABEL.search(title)]
    columns = {}
    for title in [*named, *(title for title in cells if title not in named)]:
        try:
            if labels := _column(cells[title], files):
                columns[title] = labels
        except InputError as error:
            if title in named or len(cells) == 1:
                raise InputError(f"in the column {title!r}, {error}") from None
    joined = _joined(columns)
    if joined and joined.likely and len(named) != 1:
        named = [JOINED]
    offered = [Labelling(t, columns[t], t in named or not named) for t in [*columns][:MOST_COLUMNS]]
    if joined:
        offered.append(Labelling(JOINED, joined.labels, named == [JOINED]))
    return offered


def is_a_level(name: str) -> bool:
    """Whether a labelling of that name is a level of folders, which another tree may lack."""
    return name.endswith(" folder")


def _are_subjects(names: set[str]) -> bool:
    return all(SUBJECT.fullmatch(name) or ends_with(name, ARCHIVES) for name in names)


def folder_labellings(files: Sequence[str], prefix: str) -> list[Labelling]:
    """Offer each level of the folders under `prefix` as the classes.

    torchvision takes the outer one and timm the inner one. The inner one is as likely if its names
    recur under several outer ones, as in subject/class/file.
    """
    folders = {file: file.removeprefix(prefix).split("/")[:-1] for file in files}
    paths = {file: parts for file, parts in folders.items() if parts}
    if not paths:
        return []
    outer = {file: parts[0] for file, parts in paths.items()}
    inner = {file: parts[-1] for file, parts in paths.items()}
    outers, inners, depth = set(outer.values()), set(inner.values()), min(map(len, paths.values()))
    if outer == inner or len(inners) == 1:
        return [Labelling(OUTER, outer, True)]
    recurs = len({(parts[0], parts[-1]) for parts in paths.values()}) > len(inners)
    only_inner = depth > 1 and _are_subjects(outers) and not _are_subjects(inners)
    either = depth > 1 and recurs and not _are_subjects(inners)
    levels = [
        Labelling(OUTER, outer, not only_inner),
        Labelling(INNER, inner, only_inner or either),
    ]
    for level in range(1, depth - 1):
        labels = {file: parts[level] for file, parts in paths.items()}
        levels.append(Labelling(f"level {level + 1} folder", labels))
    return levels


def sole_labelling(labellings: list[Labelling], wanted: str | None) -> Labelling:
    """Return the labelling of that name or, with no model to ask, the only likely one."""
    names = ", ".join(repr(each.name) for each in labellings)
    if wanted is not None:
        if found := [each for each in labellings if each.name == wanted]:
            return found[0]
        raise InputError(f"classes = {wanted!r} is none of {names}")
    first, *others = [each for each in labellings if each.likely] or labellings

    def groups(labelling: Labelling) -> list[int]:
        seen: dict[str, int] = {}
        return [seen.setdefault(str(label), len(seen)) for label in labelling.labels.values()]

    if any(groups(other) != groups(first) for other in others):
        raise InputError(
            f"its classes may be those of {names}; choose, as in "
            f'{{ path = "…", classes = "{first.name}" }}'
        )
    return first
