"""From a grid to its settings: those of the victims that it trains, and one for each checkpoint.

All that can be checked is checked here, cheapest first, before anything is trained.
"""

import contextlib
import itertools
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from bench.datasets.split import Pool, load_pool
from bench.errors import InputError, describe, printable
from bench.limits import MAX_CANDIDATES, MAX_CELLS
from bench.models.supplied import Supplied
from bench.planning.borrowed import check_borrowed_controls
from bench.planning.catalog import Catalog
from bench.planning.grid import Choice, Grid, choose, expand, trains_on
from bench.planning.plan import Setting


@contextlib.contextmanager
def _blaming(choice: Choice) -> Iterator[None]:
    """Report any error inside as a fault of that dataset or victim."""
    name = f"{choice.component.kind} {choice.label!r}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed: {describe(error)}") from error


def _budget(grid: Grid, pool: Pool, n: int) -> int:
    """Return how many candidates an attack may give for n training images."""
    budget = max(1, round(n * (grid.candidates_per_sample or pool.candidates_per_sample)))
    if budget > MAX_CANDIDATES:
        raise InputError(f"{budget:,} candidates are past the limit of {MAX_CANDIDATES:,}")
    return budget


def _refusal(victim: Choice, shape: tuple[int, ...]) -> dict[str, str] | None:
    """Return the status and reason of a victim's cells, if it cannot take that shape."""
    try:
        reason = victim.component.instance().unsuited(shape)
        return {"status": "skipped", "reason": printable(str(reason))} if reason else None
    except (Exception, SystemExit) as error:
        return {"status": "failed", "reason": f"the victim's unsuited raised {describe(error)}"}


def _settings_on(
    dataset: Choice, victims: list[Choice], grid: Grid, device: str
) -> Iterator[Setting]:
    """Load a dataset at each image size that the victims need, and plan their training on it."""
    sizes = [n for n in grid.sizes if dataset.only.sizes is None or n in dataset.only.sizes]
    sides = {victim.label: victim.component.instance().input_side() for victim in victims}
    source = dataset.component.instance()
    with _blaming(dataset):
        pools = {side: load_pool(source, side) for side in set(sides.values())}
        draws = {side: cache(pool.split) for side, pool in pools.items()}
        origin = printable(str(source.origin()))
        for draw, n in itertools.product(draws.values(), sizes):
            draw(n, grid.seeds[0])  # it fails if the dataset is too small
    for victim in victims:
        pool, draw = pools[sides[victim.label]], draws[sides[victim.label]]
        refusal = _refusal(victim, pool.input_shape)
        for n, seed in itertools.product(sizes, grid.seeds):
            if trains_on(victim, dataset, n):
                budget = _budget(grid, pool, n)
                yield Setting(dataset, origin, pool, draw, victim, n, seed, budget, refusal, device)


def _trained_settings(
    victims: list[Choice], grid: Grid, catalog: Catalog, attack_count: int, device: str
) -> list[Setting]:
    """Plan the victims that are trained here, on each of the grid's datasets."""
    for key in ("datasets", "sizes"):
        if not getattr(grid, key):
            raise InputError(f"the grid's key {key!r} is required, unless it has only checkpoints")
    datasets = expand("dataset", grid.datasets, catalog)
    count = len(datasets) * len(victims) * len(grid.sizes) * len(grid.seeds) * attack_count
    if count > MAX_CELLS:
        raise InputError(f"the grid has {count:,} cells, past the limit of {MAX_CELLS:,}")
    for victim in victims:
        if victim.component.options["dp_epsilon"] and not find_spec("opacus"):
            raise InputError(f'victim {victim.label!r} needs Opacus: pip install "trainrecon[dp]"')
    return [each for dataset in datasets for each in _settings_on(dataset, victims, grid, device)]


def _controls_of(victim: Choice, grid: Grid, catalog: Catalog) -> Choice:
    """Choose a checkpoint's `control_data`, named after its training files, or else the dataset."""
    supplied: Supplied = victim.component.instance()
    if path := supplied.control_data:
        return choose("dataset", {"path": path, "label": Path(supplied.train_data).stem}, catalog)
    allowed = victim.only.datasets
    datasets = expand("dataset", grid.datasets, catalog)
    datasets = [each for each in datasets if allowed is None or each.entry in allowed]
    if len(datasets) != 1:
        raise InputError(
            "it needs controls, which are images like its own that it never saw. Give it "
            f"control_data, or one dataset of the grid to take them from, and not {len(datasets)}"
        )
    return datasets[0]


def _checkpoint_setting(victim: Choice, grid: Grid, catalog: Catalog, device: str) -> Setting:
    """Plan the one setting of a victim that comes trained, with its own files as the split."""
    with _blaming(victim):
        supplied, dataset = victim.component.instance(), _controls_of(victim, grid, catalog)
        source = dataset.component.instance()
        split = supplied.split(source)
        n, pool = len(split.member_indices), split.pool
        budget = _budget(grid, pool, n)
        origin = f"{Path(supplied.train_data).name}, with controls from {source.origin()}"
    setting = Setting(
        dataset, printable(origin), pool, lambda *_: split, victim, n, 0, budget, None, device
    )
    if not supplied.control_data:
        check_borrowed_controls(setting)
    return setting


def plan_settings(grid: Grid, catalog: Catalog, attack_count: int, device: str) -> list[Setting]:
    """List the grid's settings, with those of its checkpoints last."""
    victims = expand("victim", grid.victims, catalog)
    supplied = [each for each in victims if isinstance(each.component.instance(), Supplied)]
    trained = [each for each in victims if each not in supplied]
    settings = _trained_settings(trained, grid, catalog, attack_count, device) if trained else []
    return settings + [_checkpoint_setting(each, grid, catalog, device) for each in supplied]
