"""The steps of a cell, each a job of its own. An attack's job holds no training image."""

import json
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import torch

from bench.datasets.split import Samples
from bench.pipeline import steps
from bench.pipeline.harness import as_arrays, target_of
from bench.pipeline.migrations import ALL_OPTIONS_APPLIED
from bench.pipeline.weights import Weights, supplied_models
from bench.planning.catalog import Component
from bench.storage.store import Record
from victims.recipes.losses import mean_loss

Progress = Callable[..., None]
VERSIONED = ("trainrecon", "torch", "numpy", "scipy", "scikit-image")


class Job(Protocol):
    @property
    def plugin(self) -> Component | None:
        """Whose code it runs, if not ours alone. Its process is then not trusted with another."""

    def run(self, device: str, progress: Progress) -> Record: ...


def _foreign(*components: Component) -> Component | None:
    return next((component for component in components if not component.built_in), None)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in VERSIONED}


def _provenance(device: str) -> dict[str, Any]:
    if device.startswith("cuda"):
        device = f"{device} ({torch.cuda.get_device_name(device)})"
    return {
        "versions": json.dumps(versions()),
        "device": device,
        "threads": torch.get_num_threads(),
    }


@dataclass(frozen=True)
class TrainJob:
    victim: Component
    members: Samples
    controls: Samples
    num_classes: int
    seed: int

    @property
    def plugin(self) -> Component | None:
        return _foreign(self.victim)

    def run(self, device: str, progress: Progress) -> Record:
        facts: dict[str, Any] = {}
        if supplied := supplied_models(self.victim, device):
            model, start = supplied.trained, supplied.initial
        else:
            victim = self.victim.instance()
            trained = steps.train(victim, self.members, self.num_classes, self.seed, device)
            model, start = trained.model, trained.initial_model
            facts = {
                "train_loss": trained.loss,
                "converged": trained.converged,
                "train_steps": trained.steps,
                "train_seconds": trained.seconds,
                "epsilon": trained.epsilon,
                ALL_OPTIONS_APPLIED: True,
            }
        arrays = {
            f"{prefix}/{name}": tensor.cpu().contiguous().numpy()
            for prefix, each in (("trained", model), ("initial", start))
            for name, tensor in (each.state_dict() if each is not None else {}).items()
        }
        for name, logits in steps.logits(model, self.members, self.controls).items():
            arrays[f"outputs/{name}"] = logits
        if supplied:
            fitted = torch.tensor(arrays["outputs/members"]), torch.tensor(self.members.labels)
            # Its controls may be labelled by its own answers, so they give no accuracy.
            facts = {"train_loss": mean_loss(*fitted).item(), "test_accuracy": None}
        return Record(facts, arrays)


@dataclass(frozen=True)
class ExposeJob:
    weights: Weights
    members: Samples
    controls: Samples
    logits: dict[str, np.ndarray]

    @property
    def plugin(self) -> Component | None:
        return _foreign(self.weights.victim)

    def run(self, device: str, progress: Progress) -> Record:
        victim, models = self.weights.victim.instance(), self.weights.models(device)
        data = self.members, self.controls, self.logits
        return Record(steps.expose(victim, models.trained, models.base or models.initial, *data))


@dataclass(frozen=True)
class AttackJob:
    attack: Component
    weights: Weights
    bounds: tuple[float, float]
    budget: int
    public: np.ndarray | None = None

    @property
    def plugin(self) -> Component | None:
        return _foreign(self.attack, self.weights.victim)

    def run(self, device: str, progress: Progress) -> Record:
        attack, models = self.attack.verified_instance(), self.weights.models(device)
        target = target_of(models, self.bounds, self.budget, attack.knowledge, lambda: self.public)
        provenance = _provenance(device)
        started = time.perf_counter()
        result = steps.attack(attack, replace(target, progress=progress))
        facts = {
            "attack_seconds": time.perf_counter() - started,
            "diagnostics": json.dumps(result.diagnostics),
            "unbounded": result.unbounded,
        }
        return Record(facts | provenance, as_arrays(result))


@dataclass(frozen=True)
class ScoreJob:
    """`weights` is needed only to label 2D points and to embed images."""

    members: Samples
    controls: Samples
    classes: list[int]
    logits: dict[str, np.ndarray]
    attacked: Record
    victim_facts: dict[str, Any]
    weights: Weights | None

    @property
    def plugin(self) -> Component | None:
        return _foreign(self.weights.victim) if self.weights else None

    def run(self, device: str, progress: Progress) -> Record:
        model = self.weights.models(device).trained if self.weights else None
        scored = steps.score(
            self.members, self.controls, self.classes, self.logits, self.attacked.arrays, model
        )
        arrays = {f"samples/{name}": values for name, values in scored.columns.items()}
        arrays["picture"] = np.frombuffer(scored.picture, np.uint8)
        return Record(scored.summary | self.victim_facts | self.attacked.facts, arrays)
