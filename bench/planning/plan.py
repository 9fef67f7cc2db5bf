"""From a grid to its cells, each with the keys under which its results are stored."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from typing import get_args

from attacks.interface import Knowledge
from bench.datasets.split import Pool, Split, load_pool
from bench.errors import InputError, describe, printable
from bench.identity import digest, module_sources, sources_digest
from bench.limits import MAX_CANDIDATES, MAX_CELLS
from bench.planning.catalog import Catalog
from bench.planning.grid import Choice, Grid, expand

KNOWLEDGE = get_args(Knowledge)


@dataclass(frozen=True, eq=False)
class Setting:
    """One victim, trained on one split. `refusal` is the status and reason if it cannot be."""

    dataset: Choice
    origin: str
    pool: Pool
    draw: Callable[[int, int], Split]
    victim: Choice
    n: int
    seed: int
    budget: int
    refusal: dict[str, str] | None
    device: str

    @property
    def split(self) -> Split:
        """Drawn on first use, which a dry run of many seeds may never reach."""
        return self.draw(self.n, self.seed)

    @cached_property
    def key(self) -> str:
        """Every other key is made from this one. A CPU and a GPU give different results."""
        kind_of_device = self.device.partition(":")[0]
        return digest(self.split.digest, self.victim.component.digest, self.seed, kind_of_device)

    @property
    def title(self) -> str:
        return f"{self.dataset.label} {self.victim.label} n={self.n} seed={self.seed}"


@dataclass(frozen=True, eq=False)
class Cell:
    """One attack on one victim."""

    setting: Setting
    attack: Choice
    knowledge: str

    @cached_property
    def key(self) -> str:
        setting = self.setting
        public = [setting.pool.digest] if self.knowledge == "public-images" else []
        return digest(setting.key, self.attack.component.digest, setting.budget, *public)

    @property
    def title(self) -> str:
        return f"{self.setting.title} {self.attack.label}"


@cache
def _code(module: str) -> str:
    return sources_digest(module_sources(module))


def exposure_key(setting: Setting) -> str:
    return digest(setting.key, _code("bench.scoring.victim"))


def score_key(cell: Cell) -> str:
    """The dataset's order is in it, since the scores name each sample by its place."""
    pool = cell.setting.pool
    code = _code("bench.scoring.cell"), exposure_key(cell.setting)
    return digest(cell.key, pool.classes, pool.digest, *code)


def _refusal(victim: Choice, shape: tuple[int, ...]) -> dict[str, str] | None:
    try:
        reason = victim.component.instance().unsuited(shape)
        return {"status": "skipped", "reason": printable(str(reason))} if reason else None
    except (Exception, SystemExit) as error:
        return {"status": "failed", "reason": f"the victim's unsuited raised {describe(error)}"}


def plan_settings(grid: Grid, catalog: Catalog, attack_count: int, device: str) -> list[Setting]:
    """Check all that can be checked, cheapest first, before anything is trained."""
    datasets = expand("dataset", grid.datasets, catalog)
    victims = expand("victim", grid.victims, catalog)
    sizes, seeds = list(dict.fromkeys(grid.sizes)), list(dict.fromkeys(grid.seeds))
    count = len(datasets) * len(victims) * len(sizes) * len(seeds) * attack_count
    if count > MAX_CELLS:
        raise InputError(f"the grid has {count:,} cells, past the limit of {MAX_CELLS:,}")
    for victim in victims:
        if victim.component.options["dp_epsilon"] and not find_spec("opacus"):
            raise InputError(
                f"victim {victim.label!r} needs Opacus: install trainrecon with its extra, "
                'as in pip install ".[dp]"'
            )
    settings = []
    sides = {victim.label: victim.component.instance().input_side() for victim in victims}
    for dataset in datasets:
        source = dataset.component.instance()
        try:
            pools = {side: load_pool(source, side) for side in set(sides.values())}
            own = [n for n in sizes if dataset.only.sizes is None or n in dataset.only.sizes]
            draws = {side: cache(pool.split) for side, pool in pools.items()}
            origin = printable(str(source.origin()))
            for draw, n in itertools.product(draws.values(), own):
                draw(n, seeds[0])
        except InputError as error:
            raise InputError(f"dataset {dataset.label!r}: {error}") from error
        except (Exception, SystemExit) as error:
            raise InputError(f"dataset {dataset.label!r} failed: {describe(error)}") from error
        for victim in victims:
            pool, draw = pools[sides[victim.label]], draws[sides[victim.label]]
            refusal = _refusal(victim, pool.input_shape)
            for n, seed in itertools.product(own, seeds):
                budget = max(
                    1, round(n * (grid.candidates_per_sample or pool.candidates_per_sample))
                )
                if budget > MAX_CANDIDATES:
                    raise InputError(
                        f"{budget:,} candidates are past the limit of {MAX_CANDIDATES:,}"
                    )
                if all(choice.only.allows(dataset, victim, n) for choice in (dataset, victim)):
                    settings.append(
                        Setting(
                            dataset, origin, pool, draw, victim, n, seed, budget, refusal, device
                        )
                    )
    return settings


def knowledge_of(attack: Choice) -> str:
    knowledge: str = attack.component.instance().knowledge
    if knowledge not in KNOWLEDGE:
        raise InputError(f"attack {attack.label!r}: knowledge must be one of {KNOWLEDGE}")
    return knowledge


def plan_cells(settings: list[Setting], attacks: list[Choice]) -> list[Cell]:
    knowledge = {attack.label: knowledge_of(attack) for attack in attacks}
    return [
        Cell(setting, attack, knowledge[attack.label])
        for setting in settings
        for attack in attacks
        if attack.only.allows(setting.dataset, setting.victim, setting.n)
    ]
