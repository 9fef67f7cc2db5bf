"""How `auto` works: find the start, look the route up, run it several times, and join the runs."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from attacks.auto.joining import join, like_a_picture
from attacks.auto.repeats import MOST_BLIND
from attacks.auto.routes import nothing_to_read, route_for
from attacks.auto.survey import Survey
from attacks.dense.case import Case
from attacks.interface import (
    FoundStart,
    NotApplicable,
    Reconstruction,
    Target,
    no_candidates,
    part_of,
)
from attacks.network.margins import predicted
from attacks.network.start import decayed, with_decay
from attacks.numerics.rowspace import row_space
from attacks.options import Effort
from attacks.rewinding.search import rewind, rewind_head

NEGLIGIBLE_START = 2e-4  # its noise floor, against the top singular value: not worth rewinding
MOST_CANDIDATES = 2000  # whatever the budget: a multiple of n would be a hint
SURVEYING = 0.2  # of the progress bar


def _start(case: Case) -> tuple[nn.Module | None, list[str]]:
    target = case.target
    if target.initial_model:
        return with_decay(target).initial_model, ["the initial weights were given"]
    if target.base_model and case.raw:
        return decayed(target.model, target.base_model)[0], ["the base was taken for the start"]
    if not (case.images and case.hidden) or target.base_model and not case.head_only:
        return None, []
    if not (case.raw or case.head_only):
        space = row_space(case.weight, MOST_BLIND)
        if space.rank and space.floor < NEGLIGIBLE_START * space.strength[0]:
            return None, ["the start is too small to hide anything"]
    try:
        found = (
            rewind_head(target.model, case.dense.layer) if case.head_only else rewind(target.model)
        )
    except NotApplicable as refusal:
        return None, [
            str(refusal),
            "no seed was guessed, and a small one would give the start away",
        ]
    return found.model, [found.summary]


def survey(attack: Effort, target: Target) -> Survey:
    target = replace(target, max_candidates=MOST_CANDIDATES)
    start, notes = _start(Case.of(attack, target))
    case = Case.of(attack, replace(target, initial_model=start))
    try:
        route = route_for(case, "auto")
    except NotApplicable as refusal:
        return Survey("none", False, False, start, [*notes, str(refusal)])
    notes.append(f"it takes the route {route.name!r}. {route.when} {route.why}".rstrip("."))
    return Survey(route.name, route.pictures, route.solve is nothing_to_read, start, notes)


def _alone(result: Reconstruction) -> Reconstruction:
    """With no second run to compare, a candidate's confidence is the attack's own."""
    sure = like_a_picture(result.candidates) if result.candidates.ndim == 4 else None
    if result.confidence is not None and sure is not None:
        sure = sure * result.confidence
    elif result.embeddings is not None and sure is not None:
        sure = 0 * sure
    return replace(result, confidence=sure)


def run_route(attack: Effort, target: Target, found: FoundStart) -> Reconstruction:
    """A result is ready at every stage. The budget only cuts its list."""
    case = Case.of(
        attack, replace(target, initial_model=found.model, max_candidates=MOST_CANDIDATES)
    )
    route = route_for(case, "auto")
    runs, joined = route.runs(route.solve, case), no_candidates(target)
    results: list[Reconstruction] = []
    notes = "\n".join(found.notes)

    def told(result: Reconstruction) -> Reconstruction:
        own = (results[0] if results else result).diagnostics
        facts: dict[str, Any] = {"path": route.name, "runs": len(results), "notes": notes, **own}
        rows: dict[str, Any] = {
            k: v[: target.max_candidates] for k, v in vars(result).items() if torch.is_tensor(v)
        }
        return replace(result, **rows, diagnostics=facts, initial_model=found.model)

    def keep(partial: Reconstruction) -> None:
        if not results:
            target.keep(told(partial))

    keep(joined)
    share = (1 - SURVEYING) / len(runs)
    for index, (solve, run) in enumerate(runs):
        part = part_of(run.target, SURVEYING + index * share, SURVEYING + (index + 1) * share)
        results.append(solve(replace(run, target=replace(part, keep=keep))))
        if len(runs) == 1 or results[0].embeddings is not None:
            return told(_alone(results[0]))
        if pictures := [each.candidates.detach() for each in results if len(each.candidates)]:
            images, confidence = join(pictures)
            joined = Reconstruction(images, predicted(target.model(images)), confidence=confidence)
        target.keep(told(joined))
    return told(joined)
