"""Whether the model fits the owner's labels. If it does not, we have misread one or the other."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.audit.audited_model import AuditedModel
from bench.audit.owner_data import OwnerData
from bench.scoring.cell import predictions
from bench.scoring.outputs import outputs

NEAR_CHANCE = 0.25  # of the way from chance to every label right
CAUSES = (
    "Likely causes: a wrong --mean, --std, --resize or --transform; another activation or order of "
    "layers (give --model); classes numbered in another order; or files of another model."
)


@dataclass(frozen=True)
class Labelled:
    """`logits` and `labels` are the training files', then the controls'."""

    logits: np.ndarray
    labels: np.ndarray
    accuracy: float | None
    misfit: str | None
    notes: list[str]


def _numberings(names: list[str], audited: AuditedModel) -> Iterator[dict[str, int]]:
    """The ways in which training may have numbered these classes."""
    classes, known = audited.target.num_classes, audited.class_names
    if set(names) <= set(known):
        yield {name: index for index, name in enumerate(known)}
    numbers = all(name.removeprefix("-").isdecimal() for name in names)
    if numbers and all(0 <= int(name) < classes for name in names):
        yield {str(number): number for number in range(classes)} | {n: int(n) for n in names}
    for order in (sorted(names), sorted(names, key=int if numbers else str.lower)):
        if len(names) == classes:
            yield {name: index for index, name in enumerate(order)}


def label(audited: AuditedModel, data: OwnerData) -> Labelled:
    """Unless both sets have labels that fit, both get the model's own, and so are treated alike."""
    members, controls = data.members, data.controls
    logits = np.concatenate([outputs(audited.target.model, e.pixels) for e in (members, controls)])
    guessed, own = predictions(logits), "Exposure uses the labels that the model predicts."
    given = [] if members.classes is None else members.classes.astype(str).tolist()
    ways = list(_numberings(sorted(set(given)), audited)) if given else []
    if not ways:
        why = f"have {len(set(given))} classes, and the model {audited.target.num_classes}"
        note = f"Accuracy was not checked: the training files {why if given else 'have no labels'}."
        return Labelled(logits, guessed, None, None, [note, own])

    def accuracy(way: dict[str, int]) -> float:
        return float(np.mean([way[name] for name in given] == guessed[: len(given)]))

    way = max(ways, key=accuracy)
    right = accuracy(way)
    shares = [
        np.bincount(each, minlength=len(way)) / len(given)
        for each in ([way[n] for n in given], guessed[: len(given)])
    ]
    chance = min(0.9, sum(a * b for a, b in zip(*shares, strict=False)))
    if right < chance + NEAR_CHANCE * (1 - chance):
        misfit = (
            f"The model gets only {right:.0%} of its training files right, which is near chance, "
            f"so the model or the files were misread. {CAUSES}"
        )
        return Labelled(logits, guessed, right, misfit, [own])
    others = [] if controls.classes is None else controls.classes.astype(str).tolist()
    if not others or not set(others) <= way.keys():
        return Labelled(logits, guessed, right, None, [own])
    return Labelled(logits, np.array([way[name] for name in given + others]), right, None, [])
