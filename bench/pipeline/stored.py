"""A stored run whose cells can be attacked and scored again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import Reconstruction, Target
from bench.datasets.circle import CirclePool
from bench.datasets.split import Pool, Split, load_pool
from bench.errors import InputError, describe
from bench.models.supplied import Models, Supplied
from bench.pipeline import migrations
from bench.pipeline.harness import target_of
from bench.pipeline.weights import Weights
from bench.planning.catalog import Catalog, Component
from bench.scoring.outputs import outputs
from bench.storage import results
from bench.storage.locations import load_places
from bench.storage.store import Record, Store
from victims import Victim
from victims.recipes.options import Recipe
from victims.seeding import own_generators

AGREEMENT = 0.02  # between the stored logits and a rebuilt model's: a GPU may have made the former
MOVED = "If its files have moved, run its grid into that folder again: stored cells are kept"


@dataclass(frozen=True)
class StoredCell:
    """`weights` and `initial_weights` are state dicts. `row` is the cell's in the leaderboard.

    Its victim is rebuilt on first use, and its images are read only if they are needed.
    """

    candidates: Tensor = field(repr=False)
    weights: dict[str, Tensor] = field(repr=False)
    initial_weights: dict[str, Tensor] = field(repr=False)
    row: dict[str, Any]
    _records: tuple[Record, Record] = field(repr=False)
    _store: Store = field(repr=False)
    _plugins: Sequence[Path] = field(repr=False)
    _trusted: bool = field(repr=False)
    _exposure: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def target(self) -> Target:
        """What the cell's attack was given."""
        limits = self._bounds, self.max_candidates
        return target_of(self._models, *limits, self.row["knowledge"], lambda: self._split.spare())

    @property
    def reconstruction(self) -> Reconstruction:
        """What the cell's attack returned."""
        record = self._records[1]
        parts: dict[str, Any] = {name: torch.tensor(array) for name, array in record.arrays.items()}
        diagnostics = json.loads(record.facts.get("diagnostics", "{}"))
        unbounded = record.facts.get("unbounded", True)
        return Reconstruction(**parts, diagnostics=diagnostics, unbounded=unbounded)

    @property
    def max_candidates(self) -> int:
        return int(self.row["max_candidates"])

    @property
    def _bounds(self) -> tuple[float, float]:
        return CirclePool.bounds if len(self._models.input_shape) == 1 else Pool.bounds

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._plugins)

    def _component(self, kind: str) -> Component:
        options = json.loads(self.row["options"])[kind] | load_places(self._store, self.row, kind)
        name, catalog = options.pop("name"), self._catalog
        entry = next((each for each in catalog.entries[kind] if each.name == name), None)
        if not entry:
            advice = f"the {kind} {name!r} is a plugin's: name its file in bench.load's `plugins`"
            raise InputError("; ".join([advice, *catalog.failures]))
        if kind == "victim":
            options = migrations.victim_options(entry.cls, options, self._records[0].facts)
        given = {key: options[key] for key in options if key not in entry.cls.model_computed_fields}
        try:
            component = catalog.component(kind, name, given)
        except InputError as error:
            raise InputError(f"{error}. {MOVED}") from None
        if any(component.options[key] != options[key] for key in options.keys() - given.keys()):
            raise InputError(
                f"the files of the {kind} {self.row[kind]!r} have changed since the run"
            )
        return component

    @cached_property
    def _victim(self) -> Component:
        """A stored run may be a stranger's, so it cannot make this process run a file."""
        component, named = self._component("victim"), {p.resolve() for p in self._plugins}
        if isinstance(victim := component.instance(), Supplied) and not self._trusted:
            for file in victim.code_files():
                if file.resolve() not in named:
                    raise InputError(f"the victim runs {file}: name it in bench.load's `plugins`")
        return component

    @cached_property
    def _ignored_options(self) -> set[str]:
        return migrations.ignored_options(type(self._victim.instance()), self._records[0].facts)

    @cached_property
    def _recipe(self) -> Victim | Supplied:
        """The victim, with the options that its training used."""
        defaults = {name: Recipe.model_fields[name].default for name in self._ignored_options}
        return self._victim.instance().model_copy(update=defaults)

    @cached_property
    def _models(self) -> Models:
        recipe, record = self._recipe, self._records[0]
        if isinstance(recipe, Supplied):
            return recipe.models("cpu")
        trained, logits = record.under("trained/"), record.arrays["outputs/members"]
        sizes = trained["0.mean"].shape, max(2, logits.shape[1])
        scaled = "scale" not in self._ignored_options
        weights = Weights(self._victim, *sizes, trained, record.under("initial/"), scaled)
        try:
            with own_generators("cpu"):
                return weights.models("cpu")
        except RuntimeError as error:
            raise InputError(f"the victim cannot be rebuilt: {describe(error)}") from error

    @cached_property
    def _split(self) -> Split:
        dataset, recipe, row = self._component("dataset").instance(), self._recipe, self.row
        try:
            own = recipe.split(dataset) if isinstance(recipe, Supplied) else None
            pool = own.pool if own else load_pool(dataset, recipe.input_side())
        except InputError as error:
            raise InputError(f"dataset {row['dataset']!r}: {error}. {MOVED}") from None
        if pool.digest != row["dataset_digest"]:
            raise InputError(
                f"the images of the dataset {row['dataset']!r} have changed since the run"
            )
        split = own or pool.split(int(row["n"]), int(row["seed"]))
        then = self._records[0].arrays["outputs/members"]
        now = outputs(self._models.trained, split.members().stored)
        if np.linalg.norm(now - then) > AGREEMENT * np.linalg.norm(then):
            raise InputError(
                "the victim's code or its split has changed: it gives other logits now"
            )
        return split


@dataclass(frozen=True)
class Results(results.Results):
    """A run's tables, as `pandas.read_parquet` gives them, and the folder that holds them."""

    _plugins: Sequence[Path] = field(default=(), repr=False)
    _trusted: bool = field(default=False, repr=False)  # it was run by this very process

    def cell(
        self,
        dataset: str | None = None,
        victim: str | None = None,
        n: int | None = None,
        seed: int | None = None,
        attack: str | None = None,
    ) -> StoredCell:
        """One cell, by its labels. Those that tell no cells apart may be left out."""
        row = self.row(dataset, victim, n, seed, attack)
        trained, attacked = records = self.records(row)
        weights, initial = (
            {name: torch.tensor(array) for name, array in trained.under(prefix).items()}
            for prefix in ("trained/", "initial/")
        )
        candidates = torch.tensor(attacked.arrays["candidates"])
        own = records, Store(self.folder.resolve()), self._plugins, self._trusted
        return StoredCell(candidates, weights, initial, row, *own)
