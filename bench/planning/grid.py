"""Grid files: reading them, overriding their axes, and expanding their entries."""

import itertools
import math
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bench.errors import InputError, explain, unknown
from bench.limits import MAX_CELLS, MAX_N
from bench.models.supplied import located
from bench.planning.catalog import Catalog, Component

GRIDS = Path(__file__).parents[1] / "grids"
RawEntry = str | dict[str, Any]


class Only(BaseModel):
    """Confines an entry to part of the grid."""

    model_config = ConfigDict(extra="forbid", strict=True)

    datasets: list[str] | None = None
    victims: list[str] | None = None
    sizes: list[int] | None = None

    def allows(self, dataset: "Choice", victim: "Choice", n: int) -> bool:
        pairs = ((self.datasets, dataset.entry), (self.victims, victim.entry), (self.sizes, n))
        return all(allowed is None or value in allowed for allowed, value in pairs)


class Grid(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    description: str = ""
    baseline: str | None = None
    datasets: list[RawEntry] = []
    victims: list[RawEntry] = Field(min_length=1)
    attacks: list[RawEntry] = Field(min_length=1)
    sizes: list[Annotated[int, Field(ge=2, le=MAX_N)]] = []
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(default=[0], min_length=1)
    candidates_per_sample: float | None = Field(default=None, gt=0)
    timeout: float = Field(4 * 3600, gt=0)
    memory_gb: float | None = Field(default=None, gt=0)


@dataclass(frozen=True)
class Choice:
    """One value on an axis. `entry` is the label that it had before its sweep was expanded."""

    label: str
    entry: str
    component: Component
    only: Only

    @property
    def swept(self) -> bool:
        return self.label != self.entry


def builtin_grids() -> dict[str, Path]:
    return {path.stem: path for path in sorted(GRIDS.glob("*.toml"))}


def _table(entry: RawEntry, folder: Path, datasets: Collection[str] | None) -> dict[str, Any]:
    """An entry as a table, with its paths made absolute. `datasets` are known, if it is one."""
    if isinstance(entry, str):
        is_path = entry.lower().endswith(".npz")
        if datasets is not None and entry not in datasets:
            is_path |= "/" in entry or bool(entry and os.path.isdir(folder / entry))
        entry = {"path" if is_path else "name": entry}
    paths = {
        key: str((folder / Path(value).expanduser()).resolve())
        for key in ("path", "root")
        if isinstance(value := entry.get(key), str)
    }
    if "path" in paths and "name" not in entry:
        path = Path(entry["path"])
        if os.path.isdir(paths["path"]):
            entry = {"name": "folder", "label": Path(paths["path"]).name, **entry}
        else:
            entry = {"name": "npz", "label": path.stem, **entry}
    return located({**entry, **paths}, folder)


def _known(axis: str, catalog: Catalog) -> set[str] | None:
    """A registered dataset's name means that dataset, even if a folder has the same."""
    return {entry.name for entry in catalog.entries["dataset"]} if "dataset" in axis else None


def label_of(table: Mapping[str, Any]) -> Any:
    return table.get("label", table.get("name"))


def _validate(values: Mapping[str, Any], where: object) -> Grid:
    try:
        return Grid.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error, 'key', Grid.model_fields)}") from None


def read_grid(source: str | Path | Mapping[str, Any], catalog: Catalog) -> tuple[str, Grid]:
    """A built-in grid, a TOML file or the same keys as a mapping; and what to call its run."""
    if isinstance(source, Mapping):
        name, folder, grid = "grid", Path.cwd(), _validate(source, "grid")
    else:
        path = builtin_grids().get(str(source), Path(source))
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise InputError(f"grid file {path} does not exist")
            raise InputError(unknown("grid", str(source), builtin_grids()))
        try:
            text = path.read_text(encoding="utf-8-sig")
            values = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            problem = str(error).replace(
                "end of document", f"line {len(text.splitlines())}, the end"
            )
            raise InputError(f"{path} is not valid TOML: {problem}") from None
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path} cannot be read as UTF-8 text: {error}") from None
        name, folder, grid = path.stem, path.parent, _validate(values, path)
    axes = {
        axis: [_table(entry, folder, _known(axis, catalog)) for entry in getattr(grid, axis)]
        for axis in ("datasets", "victims", "attacks")
    }
    _check_only(axes)
    return name, grid.model_copy(update=axes)


def _only(table: Mapping[str, Any]) -> Only:
    try:
        return Only.model_validate(table.get("only", {}))
    except ValidationError as error:
        problem = explain(error, "key", Only.model_fields)
        raise InputError(f"`only` of {label_of(table)!r}: {problem}") from None


def _check_only(axes: Mapping[str, list[dict[str, Any]]]) -> None:
    for table in itertools.chain(*axes.values()):
        for axis in ("datasets", "victims"):
            labels = [str(label_of(other)) for other in axes[axis]]
            for name in getattr(_only(table), axis) or ():
                if name not in labels:
                    raise InputError(
                        f"`only` of {label_of(table)!r}: {unknown('label', name, labels)}"
                    )


def given_entry(kind: str, given: RawEntry, catalog: Catalog) -> dict[str, Any]:
    """An entry from outside a grid file, where a table may be written as TOML text."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        try:
            given = tomllib.loads(f"entry = {given}")["entry"]
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{given} is not a TOML table: {error}") from None
    return _table(given, Path.cwd(), _known(kind, catalog))


def _overriding(
    axis: str, given: RawEntry, existing: list[dict[str, Any]], catalog: Catalog
) -> list[dict[str, Any]]:
    """A bare name means the grid's entry of that label, if there is one, options included."""
    labelled = [other for other in existing if label_of(other) == given]
    table = {"name": given} if labelled else given_entry(axis, given, catalog)
    twins = [other for other in existing if label_of(table) in (label_of(other), other.get("name"))]
    if table.get("name") not in ("npz", "folder") or "path" not in table:
        same = [
            other
            for other in twins
            if label_of(other) == label_of(table) and set(table) == {"name"}
        ]
        return same or [table]
    # A file named after a dataset takes its place, with its labels, its sides and its `only`.
    return [
        {"negative": expand("dataset", [twin], catalog)[0].component.options["negative"]}
        | table
        | {"label": label_of(twin), "only": twin.get("only", {})}
        for twin in twins
    ] or [table]


def override(grid: Grid, catalog: Catalog, **given: Sequence[Any] | float | None) -> Grid:
    """The grid with the given keys replaced. A replaced axis is no longer confined by `only`."""
    values = grid.model_dump()
    for key, value in given.items():
        if value is None or value == []:
            continue
        if key in ("datasets", "victims", "attacks") and isinstance(value, Sequence):
            value = [
                new for entry in value for new in _overriding(key, entry, values[key], catalog)
            ]
        old = (
            {str(label_of(table)) for table in values[key]}
            if key in ("datasets", "victims")
            else ()
        )
        values[key] = value if isinstance(value, str | float | int) else list(value)
        for table in values["datasets"] + values["victims"] + values["attacks"]:
            only = table.get("only", {})
            if key == "sizes":
                only.pop(key, None)
            elif key in only:
                only[key] += [label_of(new) for new in values[key] if label_of(new) not in old]
    return _validate(values, "command line")


def expand(kind: str, entries: Sequence[Any], catalog: Catalog) -> list[Choice]:
    """Check an axis's tables, and give each value of a sweep a choice of its own."""
    choices: dict[str, Choice] = {}
    for table in entries:
        options = {key: table[key] for key in table if key not in ("name", "label", "only")}
        name, entry = table.get("name"), label_of(table)
        if not (isinstance(name, str) and isinstance(entry, str) and entry):
            raise InputError(f"{kind} {table} needs a name, and any label must be text")
        entry = entry.encode(errors="backslashreplace").decode()  # a file's name may be no text
        sweeps = {
            key: value["sweep"]
            for key, value in options.items()
            if isinstance(value, dict) and set(value) == {"sweep"}
        }
        if not all(isinstance(values, list) and values for values in sweeps.values()):
            raise InputError(f"{kind} {entry!r}: a sweep must be a list of one value or more")
        if math.prod(map(len, sweeps.values())) > MAX_CELLS:
            raise InputError(
                f"{kind} {entry!r}: its sweep is past the limit of {MAX_CELLS:,} cells"
            )
        for values in itertools.product(*sweeps.values()):
            picked = dict(zip(sweeps, values, strict=True))
            suffix = ", ".join(f"{key}={value}" for key, value in picked.items())
            label = f"{entry}[{suffix}]" if picked else entry
            component = catalog.component(kind, name, options | picked)
            choice = Choice(label, entry, component, _only(table))
            if choices.setdefault(label, choice) != choice:
                raise InputError(f"two {kind}s are called {label!r}; give one a label")
    return list(choices.values())
