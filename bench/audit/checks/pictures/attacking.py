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
from bench.errors import InputError, describe, printable
from bench.pipeline import steps
from bench.pipeline.harness import InvalidReconstruction, checked, make_target
from bench.planning.catalog import Catalog
from bench.planning.grid import expand, given_entry
from bench.terminal import stage, warn

BLIND_BUDGET, USUAL_BUDGET = 1000, 100  # for an attack that finds n, and for one that fills it
CONFIDENT = 0.5
# Runs agree on a class's average too, but less than on an image, and on few for each class.
UNMIXED, AVERAGES_PER_CLASS = 0.95, 2
NO_ATTACK = "none"
Survey = Any  # what `Auto.survey` gives


@dataclass(frozen=True)
class Findings:
    """What the attacks gave. `start` is a rewound one.

    `agreed` counts the candidates that independent runs agree on, and `images_agreed` those of
    them that are no class averages. `lone` says that some had no second run.
    `cut` counts those that --candidates left out. `usual` says that `auto` was among
    the attacks, with no less than its usual effort.
    """

    images: np.ndarray
    confidence: np.ndarray
    embeddings: np.ndarray | None
    start: nn.Module | None
    attacks: list[dict[str, Any]]
    agreed: int
    images_agreed: int
    lone: bool
    cut: int
    usual: bool

    @property
    def confident(self) -> int:
        return int((self.confidence >= CONFIDENT).sum())

    @property
    def beyond_reach(self) -> str:
        """Why `auto` cannot read this model, if it has said so."""
        said = (attack["diagnostics"].get("beyond reach") for attack in self.attacks)
        return str(next(filter(None, said), ""))

    def having(self, *statuses: str) -> list[dict[str, Any]]:
        return [attack for attack in self.attacks if attack["status"] in statuses]


def chosen_attacks(request: AuditRequest) -> list[tuple[str, Attack]]:
    catalog = Catalog(request.plugins)
    chosen: list[tuple[str, Attack]] = []
    entries = [request.attacks] if isinstance(request.attacks, str) else request.attacks
    if NO_ATTACK in entries:
        if any(entry != NO_ATTACK for entry in entries):
            raise InputError("--attack none goes with no other --attack")
        return []
    for entry in entries or ["auto"]:
        if isinstance(entry, Attack):
            chosen.append((type(entry).__name__, entry))
        else:
            choices = expand("attack", [given_entry("attack", entry, catalog)], catalog)
            chosen += [(choice.label, choice.component.instance()) for choice in choices]
    for failure in catalog.failures:
        warn(failure)
    return chosen


def _own_copy(whole: Target, budget: int) -> Target:
    problem = whole.input_shape, whole.num_classes, whole.bounds, budget
    return make_target(whole.model, *problem, whole.initial_model, whole.base_model)


def survey_of(whole: Target) -> Survey:
    """Whether an attack on pictures applies, and the start if it can be rewound."""
    with steps.seeded(whole.device):
        return Auto().survey(_own_copy(whole, BLIND_BUDGET))


def _run(
    name: str, attack: Attack, whole: Target, request: AuditRequest, deadline: float
) -> tuple[Reconstruction | None, dict[str, Any]]:
    budget = request.candidates or USUAL_BUDGET
    budget = max(budget, BLIND_BUDGET) if isinstance(attack, Auto) else budget
    target = _own_copy(whole, budget)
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


def _is_usual(attack: Attack) -> bool:
    return type(attack) is Auto and attack.effort != "quick" and attack.steps is None


def attack_blind(
    attacks: list[tuple[str, Attack]],
    target: Target,
    survey: Survey | None,
    request: AuditRequest,
    end: float,
) -> Findings:
    """Each attack gets an even share of the time that is left."""
    results, reports = [], []
    for index, (name, attack) in enumerate(attacks):
        now = time.monotonic()
        attack = attack.after(survey) if survey and isinstance(attack, Auto) else attack
        deadline = now + (end - now) / (len(attacks) - index)
        result, report = _run(name, attack, target, request, deadline)
        results += [result] if result else []
        reports.append(report)
        end = -1 if report["status"] == "interrupted" else end

    found = [each for each in results if len(each.candidates)]
    # Each list's candidates and their confidence, and whether that rests on several runs.
    lists = [
        (each.candidates.clamp(0, 1), each.confidence, each.diagnostics.get("runs") not in (0, 1))
        for each in found
        if each.confidence is not None
    ]
    bare = [each.candidates.clamp(0, 1) for each in found if each.confidence is None]
    if bare[1:]:
        lists.append((*Auto.combine(bare), True))
    elif bare or not lists:
        alone = bare[0] if bare else torch.zeros(0, *target.input_shape)
        lists.append((alone, torch.zeros(len(alone)), False))
    pictures, confidences, confirmed = zip(*lists, strict=True)
    turns = torch.cat([torch.arange(len(each)) for each in pictures]).argsort(stable=True)
    kept = turns[: request.candidates]
    agreed, closely = (
        sum(int((sure >= least).sum()) for _, sure, several in lists if several)
        for least in (CONFIDENT, UNMIXED)
    )
    unmixed = target.base_model or agreed > AVERAGES_PER_CLASS * target.num_classes
    return Findings(
        images=torch.cat(pictures)[kept].numpy(),
        confidence=torch.cat(confidences)[kept].numpy(),
        embeddings=next((r.embeddings.numpy() for r in found if r.embeddings is not None), None),
        start=next((r.initial_model for r in results if r.initial_model is not None), None),
        attacks=reports,
        agreed=agreed,
        images_agreed=agreed if unmixed else closely,
        lone=not all(confirmed),
        cut=len(turns) - len(kept),
        usual=any(_is_usual(attack) for _, attack in attacks),
    )
