"""The Python API: a whole grid, or one victim, attack and score at a time."""

import contextlib
import io
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import nn

from attacks import Attack, Reconstruction, Target
from bench.audit.command import audit
from bench.audit.output import Audit
from bench.audit.request import AuditRequest
from bench.datasets.split import Split, load_pool
from bench.errors import InputError
from bench.pipeline import steps
from bench.pipeline.harness import as_arrays, checked, target_of
from bench.pipeline.stored import Results, StoredCell
from bench.planning.catalog import Catalog
from bench.planning.grid import RawEntry, expand, given_entry
from bench.planning.request import check_device, prepare
from bench.planning.supplied import Models, Supplied
from bench.report import refresh_report
from bench.running.session import execute
from bench.storage.results import read_results
from victims import TrainedVictim, Victim


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    """With gradients and at full precision, even in the caller's `inference_mode` or `autocast`."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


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


@_plain_torch()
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


@_plain_torch()
def audit_model(
    model_or_path: nn.Module | str | Path,
    input_shape: str | Sequence[int] | None = None,
    out: str | Path | None = None,
    *,
    mean: Any = None,
    std: Any = None,
    resize: int | None = None,
    model: str | None = None,
    key: str | None = None,
    output: str | int | None = None,
    base: nn.Module | str | Path | None = None,
    initial: nn.Module | Mapping[str, Any] | str | Path | None = None,
    train_data: str | Path | None = None,
    control_data: str | Path | None = None,
    transform: Any = None,
    augment: Any = (),
    tolerate: float | None = None,
    attacks: Sequence[RawEntry | Attack] = (),
    plugins: Sequence[str | Path] = (),
    candidates: int | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    quiet: bool = False,
) -> Audit:
    """Audit as the command line does. A live module is copied; no `out` writes nothing."""
    request = AuditRequest(
        weights=model_or_path,
        input_shape=input_shape,
        out=Path(out) if out else None,
        mean=mean,
        std=std,
        model=model,
        key=key,
        output=None if output is None else str(output),
        base=base,
        initial=initial,
        resize=resize,
        transform=transform,
        augment=augment,
        tolerate=tolerate,
        train_data=Path(train_data) if train_data else None,
        control_data=Path(control_data) if control_data else None,
        attacks=attacks,
        plugins=[Path(plugin) for plugin in plugins],
        candidates=candidates,
        time_limit=time_limit,
        device=device,
        threads=threads,
        quiet=quiet,
    )
    return audit(request, time.monotonic())


def _instance(kind: str, entry: Any, plugins: Sequence[str | Path]) -> Any:
    entry = str(entry) if isinstance(entry, Path) else entry
    if not isinstance(entry, str | dict):
        return entry
    catalog = Catalog([Path(plugin) for plugin in plugins])
    return expand(kind, [given_entry(kind, entry, catalog)], catalog)[0].component.instance()


@_plain_torch()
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


@_plain_torch()
def attack(
    trial: Trial | StoredCell, attack: RawEntry | Attack, *, plugins: Sequence[str | Path] = ()
) -> Reconstruction:
    """Attack in this process, so that an instance defined in a notebook, and a debugger, work."""
    chosen = _instance("attack", attack, plugins)
    target = _target(trial, chosen.knowledge)
    return steps.attack(chosen, target)


@_plain_torch()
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
