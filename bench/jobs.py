"""The three steps of a cell, each a job of its own. Only training and scoring hold images."""

import json
import platform
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.catalog import Component
from bench.datasets.split import Samples
from bench.execution.protocol import Progress
from bench.harness import as_arrays, make_target, outputs, run_attack
from bench.identity import stream
from bench.scoring.cell import score_cell
from bench.store import Record
from victims import TrainedVictim
from victims.training import assemble

VERSIONED = ("trainrecon", "torch", "numpy", "scipy", "scikit-image")


def _provenance(device: str) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: version(name) for name in VERSIONED}
    if device.startswith("cuda"):
        device = f"{device} ({torch.cuda.get_device_name(device)})"
    return {"versions": json.dumps(versions), "device": device, "threads": torch.get_num_threads()}


@dataclass(frozen=True)
class Weights:
    """A victim's architecture and stored tensors, without a trace of its data."""

    victim: Component
    input_shape: tuple[int, ...]
    num_classes: int
    trained: dict[str, np.ndarray]
    initial: dict[str, np.ndarray]

    def model(self, device: str, initial: bool = False) -> nn.Module:
        model = assemble(self.victim.verified_instance(), self.input_shape, self.num_classes)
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

    def run(self, device: str, progress: Progress) -> Record:
        trained: TrainedVictim = self.victim.verified_instance().train(
            torch.tensor(self.members.inputs, device=device),
            torch.tensor(self.members.labels, device=device),
            self.num_classes,
            stream(self.seed, "training"),
        )
        arrays = {
            f"{prefix}/{name}": tensor.cpu().contiguous().numpy()
            for prefix, model in (("trained", trained.model), ("initial", trained.initial_model))
            for name, tensor in model.state_dict().items()
        }
        arrays["outputs/members"] = outputs(trained.model, self.members.inputs)
        arrays["outputs/controls"] = outputs(trained.model, self.controls.inputs)
        facts = {
            "train_loss": trained.loss,
            "converged": trained.converged,
            "train_steps": trained.steps,
            "train_seconds": trained.seconds,
            "epsilon": trained.epsilon,
        }
        return Record(facts, arrays)


@dataclass(frozen=True)
class AttackJob:
    attack: Component
    weights: Weights
    bounds: tuple[float, float]
    budget: int
    seed: int

    def run(self, device: str, progress: Progress) -> Record:
        attack, weights = self.attack.verified_instance(), self.weights
        target = make_target(
            weights.model(device),
            weights.input_shape,
            weights.num_classes,
            self.bounds,
            self.budget,
            weights.model(device, initial=True) if weights.initial else None,
        )
        provenance = _provenance(device)
        started = time.perf_counter()
        result = run_attack(attack, target, self.seed, progress)
        facts = {
            "attack_seconds": time.perf_counter() - started,
            "diagnostics": json.dumps(result.diagnostics),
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

    def run(self, device: str, progress: Progress) -> Record:
        model = self.weights.model(device) if self.weights else None
        scored = score_cell(
            self.members, self.controls, self.classes, self.logits, self.attacked.arrays, model
        )
        return Record(self.victim_facts | self.attacked.facts | scored.facts, scored.arrays)
