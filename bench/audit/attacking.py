"""Running the attacks, with no n and none of the owner's files."""

import contextlib
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from attacks import Attack, NotApplicable, Reconstruction, Target
from attacks.auto import Auto
from bench.audit.clock import OutOfTime, check, until
from bench.audit.request import AuditRequest
from bench.errors import describe, printable
from bench.pipeline import steps
from bench.pipeline.harness import InvalidReconstruction, checked, make_target
from bench.planning.catalog import Catalog, Component
from bench.planning.grid import expand, given_entry
from bench.terminal import stage, warn

BLIND_BUDGET, USUAL_BUDGET = 1000, 100  # for an attack that finds n, and for one that fills it
CONFIDENT = 0.5


@dataclass(frozen=True)
class Findings:
    """`judged` is false if nothing gave the candidates a confidence. `start` is a rewound one."""

    images: np.ndarray
    confidence: np.ndarray
    judged: bool
    embeddings: np.ndarray | None
    start: nn.Module | None
    attacks: list[dict[str, Any]]

    @property
    def confident(self) -> int:
        return int((self.confidence >= CONFIDENT).sum())

    def having(self, *statuses: str) -> list[dict[str, Any]]:
        return [attack for attack in self.attacks if attack["status"] in statuses]


def chosen_attacks(request: AuditRequest) -> list[tuple[str, Attack | Component]]:
    catalog = Catalog(request.plugins)
    chosen: list[tuple[str, Attack | Component]] = []
    for entry in request.attacks or ["auto"]:
        if isinstance(entry, Attack):
            chosen.append((type(entry).__name__, entry))
        else:
            choices = expand("attack", [given_entry("attack", entry, catalog)], catalog)
            chosen += [(choice.label, choice.component) for choice in choices]
    for failure in catalog.failures:
        warn(failure)
    return chosen


def _run(
    name: str, attack: Attack, whole: Target, request: AuditRequest, deadline: float
) -> tuple[Reconstruction | None, dict[str, Any]]:
    budget = request.candidates or USUAL_BUDGET
    budget = max(budget, BLIND_BUDGET) if isinstance(attack, Auto) else budget
    problem = whole.input_shape, whole.num_classes, whole.bounds, budget
    target = make_target(whole.model, *problem, whole.initial_model, whole.base_model)
    kept: list[Reconstruction] = []
    status, reason, started = "ok", None, time.monotonic()

    def keep(result: Reconstruction) -> None:
        with contextlib.suppress(InvalidReconstruction):
            kept[:] = [checked(result, target)]

    try:
        with stage(f"attacking with {name}", request.quiet) as show, until(deadline):

            def progress(done: float, total: float = 1.0) -> None:
                show(done / (total or 1))
                check(deadline)

            if attack.knowledge == "initial-weights" and not target.initial_model:
                raise NotApplicable("it needs --initial")
            kept[:] = [steps.attack(attack, replace(target, progress=progress, keep=keep))]
    except NotApplicable as refusal:
        status, reason = "skipped", printable(str(refusal))
    except OutOfTime:
        status, reason = "timeout", "time ran out"
    except KeyboardInterrupt:
        status, reason = "interrupted", "it was interrupted"
    except (Exception, SystemExit) as error:
        status, reason = "failed", describe(error)
    result = kept[0] if kept else None
    return result, {
        "name": name,
        "status": status,
        "reason": reason,
        "seconds": round(time.monotonic() - started, 2),
        "candidates": len(result.candidates) if result else 0,
        "diagnostics": dict(result.diagnostics) if result else {},
    }


def attack_blind(
    attacks: list[tuple[str, Attack | Component]], target: Target, request: AuditRequest, end: float
) -> Findings:
    """Each attack gets an even share of the time that is left."""
    results, reports = [], []
    for index, (name, attack) in enumerate(attacks):
        now = time.monotonic()
        instance = attack if isinstance(attack, Attack) else attack.instance()
        result, report = _run(
            name, instance, target, request, now + (end - now) / (len(attacks) - index)
        )
        results += [result] if result else []
        reports.append(report)
        end = -1 if report["status"] == "interrupted" else end

    found = [each for each in results if len(each.candidates)]
    runs = [(r.candidates.clamp(0, 1), r.confidence) for r in found if r.confidence is not None]
    bare = [each.candidates.clamp(0, 1) for each in found if each.confidence is None]
    judged = bool(runs) or len(bare) != 1
    runs += [Auto.combine(bare)] if bare[1:] else [(each, torch.zeros(len(each))) for each in bare]
    runs = runs or [(torch.zeros(0, *target.input_shape), torch.zeros(0))]
    turns = torch.cat([torch.arange(len(each)) for each, _ in runs]).argsort(stable=True)
    images, confidence = (
        torch.cat(part)[turns][: request.candidates] for part in zip(*runs, strict=True)
    )
    embeddings = next((r.embeddings.numpy() for r in found if r.embeddings is not None), None)
    start = next((r.initial_model for r in results if r.initial_model is not None), None)
    return Findings(images.numpy(), confidence.numpy(), judged, embeddings, start, reports)
