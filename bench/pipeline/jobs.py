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
from torch import nn

from bench.datasets.split import Samples
from bench.pipeline import steps
from bench.pipeline.harness import as_arrays, make_target
from bench.planning.catalog import Component
from bench.storage.store import Record
from victims.recipes.training import assemble, base_of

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
class Weights:
    """A victim's architecture and stored tensors, without a trace of its data."""

    victim: Component
    input_shape: tuple[int, ...]
    num_classes: int
    trained: dict[str, np.ndarray]
    initial: dict[str, np.ndarray]

    def model(self, device: str, initial: bool = False) -> nn.Module:
        victim = self.victim.verified_instance()
        model = assemble(victim, victim, self.input_shape, self.num_classes)
        state = self.initial if initial else self.trained
        model.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        return model.to(device).eval().requires_grad_(False)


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
        victim = self.victim.verified_instance()
        trained = steps.train(victim, self.members, self.num_classes, self.seed, device)
        arrays = {
            f"{prefix}/{name}": tensor.cpu().contiguous().numpy()
            for prefix, model in (("trained", trained.model), ("initial", trained.initial_model))
            for name, tensor in model.state_dict().items()
        }
        for name, logits in steps.logits(trained.model, self.members, self.controls).items():
            arrays[f"outputs/{name}"] = logits
        facts = {
            "train_loss": trained.loss,
            "converged": trained.converged,
            "train_steps": trained.steps,
            "train_seconds": trained.seconds,
            "epsilon": trained.epsilon,
        }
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
        weights, victim = self.weights, self.weights.victim.instance()
        model = weights.model(device)
        start = base_of(victim, model, weights.num_classes) or weights.model(device, initial=True)
        return Record(steps.expose(victim, model, start, self.members, self.controls, self.logits))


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
        weights, model = self.weights, self.weights.model(device)
        target = make_target(
            model,
            weights.input_shape,
            weights.num_classes,
            self.bounds,
            self.budget,
            weights.model(device, initial=True) if weights.initial else None,
            base_of(weights.victim.instance(), model, weights.num_classes),
            self.public,
        )
        attack, provenance = self.attack.verified_instance(), _provenance(device)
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
        model = self.weights.model(device) if self.weights else None
        scored = steps.score(
            self.members, self.controls, self.classes, self.logits, self.attacked.arrays, model
        )
        arrays = {f"samples/{name}": values for name, values in scored.columns.items()}
        arrays["picture"] = np.frombuffer(scored.picture, np.uint8)
        return Record(self.victim_facts | self.attacked.facts | scored.summary, arrays)
