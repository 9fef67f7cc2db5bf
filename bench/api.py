"""The Python API: a whole grid, or one victim, attack and score at a time."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from attacks import Attack, Reconstruction, Target
from bench.audit.run import audit_model as audit_model
from bench.datasets.split import Split, load_pool
from bench.errors import InputError
from bench.machine import check_device
from bench.models.supplied import Models, Supplied
from bench.pipeline import steps
from bench.pipeline.harness import as_arrays, checked, target_of
from bench.pipeline.stored import Results, StoredCell
from bench.planning.catalog import Catalog
from bench.planning.grid import RawEntry, expand, given_entry
from bench.planning.request import prepare
from bench.report import refresh_report
from bench.running.session import execute
from bench.storage.results import read_results
from bench.torch_state import plain_torch
from victims import TrainedVictim, Victim


@dataclass(frozen=True)
class Trial:
    """A trained victim, with the data that only `score` may look at."""

    victim: TrainedVictim = field(repr=False)
    n: int
    seed: int
    max_candidates: int
    _split: Split = field(repr=False)
    _bounds: tuple[float, float] = field(repr=False)
    _recipe: Victim = field(repr=False)
    _exposure: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def _models(self) -> Models:
        victim = self.victim
        models = victim.model, victim.initial_model, victim.base_model
        return Models(*models, victim.input_shape, victim.num_classes)


@dataclass(frozen=True)
class Scores:
    """`summary` has a leaderboard row's scores, and `samples` a row per image and decoy."""

    summary: dict[str, Any]
    samples: pd.DataFrame = field(repr=False)
    picture: Image.Image = field(repr=False)


@plain_torch()
def run(
    grid: str | Path | Mapping[str, Any] = "default",
    *,
    out: str | Path | None = None,
    plugins: Sequence[str | Path] = (),
    datasets: Sequence[RawEntry] | None = None,
    victims: Sequence[RawEntry] | None = None,
    attacks: Sequence[RawEntry] | None = None,
    sizes: Sequence[int] | None = None,
    seeds: Sequence[int] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
    baseline: str | None = None,
) -> Results:
    """Run a grid as the command line does. `grid` may also be a dict of a grid file's keys."""
    axes = {
        "datasets": datasets,
        "victims": victims,
        "attacks": attacks,
        "sizes": sizes,
        "seeds": seeds,
    }
    request = prepare(grid, out, plugins, device=device, baseline=baseline, **axes)
    done = execute(request, refresh_report, threads, workers, scheduler, quiet)
    return Results(**vars(done), _plugins=_resolved(plugins), _trusted=True)


def _resolved(plugins: Sequence[str | Path]) -> list[Path]:
    return [Path(plugin).resolve() for plugin in plugins]


def load(folder: str | Path, *, plugins: Sequence[str | Path] = ()) -> Results:
    """A stored run. Its method `cell` gives one cell, to look at or to attack and score again.

    `plugins` are the Python files that the run's victims and datasets need: it runs no others.
    """
    return Results(**vars(read_results(Path(folder))), _plugins=_resolved(plugins))


def _instance(kind: str, entry: Any, plugins: Sequence[str | Path]) -> Any:
    entry = str(entry) if isinstance(entry, Path) else entry
    if not isinstance(entry, str | dict):
        return entry
    catalog = Catalog([Path(plugin) for plugin in plugins])
    return expand(kind, [given_entry(kind, entry, catalog)], catalog)[0].component.instance()


@plain_torch()
def train(
    dataset: Any,
    victim: RawEntry | Victim,
    n: int,
    seed: int = 0,
    *,
    plugins: Sequence[str | Path] = (),
    device: str = "cpu",
) -> Trial:
    """Train one victim. The dataset and the victim are entries as in a grid, or instances."""
    check_device(device)
    recipe = _instance("victim", victim, plugins)
    if isinstance(recipe, Supplied):
        raise InputError(
            "a checkpoint comes trained: run it in a grid, and take a cell of that run"
        )
    pool = load_pool(_instance("dataset", dataset, plugins), recipe.input_side())
    split = pool.split(n, seed)
    trained = steps.train(recipe, split.members(), len(pool.classes), seed, device)
    return Trial(
        trained, n, seed, round(n * pool.candidates_per_sample), split, pool.bounds, recipe
    )


def _target(trial: Trial | StoredCell, knowledge: str = "weights") -> Target:
    limits = trial._bounds, trial.max_candidates
    return target_of(trial._models, *limits, knowledge, lambda: trial._split.spare())


@plain_torch()
def attack(
    trial: Trial | StoredCell, attack: RawEntry | Attack, *, plugins: Sequence[str | Path] = ()
) -> Reconstruction:
    """Attack in this process, so that an instance defined in a notebook, and a debugger, work."""
    chosen = _instance("attack", attack, plugins)
    target = _target(trial, chosen.knowledge)
    return steps.attack(chosen, target)


@plain_torch()
def score(
    trial: Trial | StoredCell, reconstruction: Reconstruction, *, exposure: bool = True
) -> Scores:
    """The victim's exposure is measured once for each trial. `exposure=False` saves that time."""
    model, split = trial._models.trained, trial._split
    members, controls = split.members(), split.controls()
    attacked = as_arrays(checked(reconstruction, _target(trial)))
    logits = steps.logits(model, members, controls)
    scored = steps.score(members, controls, split.pool.classes, logits, attacked, model)
    picture = Image.open(io.BytesIO(scored.picture))
    if exposure and not trial._exposure:
        start = trial._models.base or trial._models.initial
        trial._exposure.update(steps.expose(trial._recipe, model, start, members, controls, logits))
    if isinstance(trial._recipe, Supplied):  # its controls may be labelled by its own answers
        scored.summary["test_accuracy"] = None
    return Scores(scored.summary | trial._exposure, pd.DataFrame(scored.columns), picture)
