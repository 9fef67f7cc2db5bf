"""Whether the model fits the owner's labels. If it does not, we have misread one or the other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bench.audit.audited_model import AuditedModel
from bench.audit.owner_data import Images
from bench.datasets.arrays import as_pixels
from bench.scoring.margins import predictions
from bench.scoring.outputs import outputs

NEAR_CHANCE = 0.25  # of the way from chance to every label right
# A model that errs so often on its training files is tried with the usual means and deviations. If
# one mends this share of its errors, and so many files, the given ones were wrong.
DOUBTFUL, MENDED, FEWEST_MENDED, TRIED_ON = 0.1, 0.5, 8, 128
USUAL = {
    "--mean 0 --std 1": (0.0, 1.0),
    "--mean 0.5 --std 0.5": (0.5, 0.5),
    "--mean 0.45 --std 0.225": (0.45, 0.225),
}
CAUSES = (
    "Likely causes: a wrong --mean, --std, --resize or --transform; another activation or order of "
    "layers (give --model); classes numbered in another order; or files of another model."
)


@dataclass(frozen=True)
class Labelled:
    """`logits` and `labels` are the training files', then the controls'.

    `names` says what the files call each class number.
    """

    logits: np.ndarray
    labels: np.ndarray
    accuracy: float | None
    misfit: str | None
    notes: list[str]
    names: dict[int, str] = field(default_factory=dict)

    @property
    def classes(self) -> np.ndarray:
        """A number for each file. Files are compared only with those of the same."""
        return self.labels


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


def _better_scaling(
    audited: AuditedModel, members: Images, labels: np.ndarray, guessed: np.ndarray
) -> str | None:
    """A usual normalisation under which the model fits its labels clearly better, if any."""
    errors = int((labels != guessed)[:TRIED_ON].sum())
    if errors < max(FEWEST_MENDED, DOUBTFUL * len(labels[:TRIED_ON])):
        return None
    pixels = as_pixels(members.pixels[:TRIED_ON])
    own = float(pixels.mean()), float(pixels.std()) + 1e-6
    ways = USUAL | {"--mean {:.2g} --std {:.2g}".format(*own): own}
    left = {}
    for flags, (mean, std) in ways.items():
        fed = (pixels - mean) / std * audited.std.cpu().numpy() + audited.mean.cpu().numpy()
        left[flags] = (predictions(outputs(audited.target.model, fed)) != labels[:TRIED_ON]).sum()
    best = min(left, key=left.__getitem__)
    return best if errors - left[best] >= max(FEWEST_MENDED, MENDED * errors) else None


def label(
    audited: AuditedModel, members: Images, controls: Images, tick: Callable[[], object]
) -> Labelled:
    """Unless both sets have labels that fit, both get the model's own, and so are treated alike."""
    model = audited.target.model
    logits = np.concatenate([outputs(model, each.pixels, tick) for each in (members, controls)])
    guessed, own = predictions(logits), "Exposure uses the labels that the model predicts."
    given = [] if members.classes is None else members.classes.astype(str).tolist()
    others = [] if controls.classes is None else controls.classes.astype(str).tolist()
    # A sample of the training files may lack a class that the controls have.
    names = (sorted(set(each)) for each in (given, given + others))
    ways = [way for each in names for way in _numberings(each, audited)] if given else []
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
    labels, called = np.array([way[name] for name in given]), {n: name for name, n in way.items()}
    doubt = (better := _better_scaling(audited, members, labels, guessed[: len(given)])) and (
        f"The model gets {right:.0%} of its training files right, and clearly more with {better}. "
        "So it was likely misread: check --mean and --std."
    )
    if not others or not set(others) <= way.keys():
        return Labelled(logits, guessed, right, doubt, [own], called)
    return Labelled(logits, np.r_[labels, [way[name] for name in others]], right, doubt, [], called)
