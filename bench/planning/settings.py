"""All of a grid's settings: those of the victims that it trains, and one for each supplied one."""

from pathlib import Path

from bench.errors import InputError, describe, printable
from bench.limits import MAX_CANDIDATES
from bench.models.supplied import Supplied
from bench.planning.catalog import Catalog
from bench.planning.grid import Choice, Grid, expand, given_entry
from bench.planning.plan import Setting, plan_settings


def _controls(victim: Choice, grid: Grid, catalog: Catalog) -> Choice:
    """Its `control_data`, labelled as its training files; or else the grid's one dataset."""
    supplied: Supplied = victim.component.instance()
    if path := supplied.control_data:
        entry = {"path": path, "label": Path(supplied.train_data).stem}
        return expand("dataset", [given_entry("dataset", entry, catalog)], catalog)[0]
    allowed = victim.only.datasets
    datasets = expand("dataset", grid.datasets, catalog)
    datasets = [each for each in datasets if allowed is None or each.entry in allowed]
    if len(datasets) != 1:
        raise InputError(
            "it needs controls, which are images like its own that it never saw. Give it "
            f"control_data, or one dataset of the grid to take them from, and not {len(datasets)}"
        )
    return datasets[0]


def _setting(victim: Choice, grid: Grid, catalog: Catalog, device: str) -> Setting:
    supplied, dataset = victim.component.instance(), _controls(victim, grid, catalog)
    source = dataset.component.instance()
    split = supplied.split(source)
    n = len(split.member_indices)
    budget = max(1, round(n * (grid.candidates_per_sample or split.pool.candidates_per_sample)))
    if budget > MAX_CANDIDATES:
        raise InputError(f"{budget:,} candidates are past the limit of {MAX_CANDIDATES:,}")
    origin = printable(f"{Path(supplied.train_data).name}, with controls from {source.origin()}")
    return Setting(
        dataset, origin, split.pool, lambda *_: split, victim, n, 0, budget, None, device
    )


def all_settings(grid: Grid, catalog: Catalog, attack_count: int, device: str) -> list[Setting]:
    settings = []
    victims = expand("victim", grid.victims, catalog)
    supplied = [each for each in victims if isinstance(each.component.instance(), Supplied)]
    trained = [
        table
        for table in grid.victims
        if not any(each in supplied for each in expand("victim", [table], catalog))
    ]
    if trained:
        for key in ("datasets", "sizes"):
            if not getattr(grid, key):
                raise InputError(
                    f"the grid's key {key!r} is required, unless it has only checkpoints"
                )
        settings = plan_settings(
            grid.model_copy(update={"victims": trained}), catalog, attack_count, device
        )
    for victim in supplied:
        try:
            settings.append(_setting(victim, grid, catalog, device))
        except InputError as error:
            raise InputError(f"victim {victim.label!r}: {error}") from error
        except (Exception, SystemExit) as error:
            raise InputError(f"victim {victim.label!r} failed: {describe(error)}") from error
    return settings
