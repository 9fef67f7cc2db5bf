"""Whether the model fits the owner's labels. If it does not, we have misread one or the other."""

from collections.abc import Callable

import numpy as np

from bench.datasets.arrays import as_pixels
from bench.datasets.labels import task_of
from bench.datasets.numbering import Numbering, unusual_numbering, usual_numberings
from bench.models.data.fit import CAUSES, NEAR_CHANCE, OWN_LABELS, UNUSUAL_ORDER, Labelled
from bench.models.data.owner_data import Images
from bench.models.data.rows import numbers, several_labels
from bench.models.loading import AuditedModel
from bench.scoring.margins import predictions
from bench.scoring.outputs import outputs

# A model that errs so often on its training files is tried with the usual means and deviations. If
# one mends this share of its errors, and so many files, the given ones were wrong.
DOUBTFUL, MENDED, FEWEST_MENDED, TRIED_ON = 0.1, 0.5, 8, 128
USUAL = {
    "--mean 0 --std 1": (0.0, 1.0),
    "--mean 0.5 --std 0.5": (0.5, 0.5),
    "--mean 0.45 --std 0.225": (0.45, 0.225),
}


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


def _numbering(
    audited: AuditedModel, given: list[str], others: list[str], guessed: np.ndarray
) -> tuple[Numbering | None, list[str]]:
    def accuracy(way: Numbering) -> float:
        return float(np.mean([way[name] for name in given] == guessed))

    # A sample of the training files may lack a class that the controls have.
    classes, names = audited.target.num_classes, (sorted(set(e)) for e in (given, given + others))
    ways = [way for each in names for way in usual_numberings(each, classes, audited.class_names)]
    usual, unusual = (
        max(ways, key=accuracy, default=None),
        unusual_numbering(given, guessed, classes),
    )
    if unusual and (not usual or accuracy(unusual) > accuracy(usual)):
        order = ", ".join(sorted(unusual, key=unusual.__getitem__)[:8])
        return unusual, [f"{UNUSUAL_ORDER}: {order}."]
    return usual, []


def _class_names(images: Images) -> list[str]:
    single = images.classes is not None and images.classes.ndim == 1
    return np.asarray(images.classes).astype(str).tolist() if single else []


def _one_class_each(
    audited: AuditedModel, members: Images, controls: Images, logits: np.ndarray
) -> Labelled:
    guessed, classes = predictions(logits), audited.target.num_classes
    given, others = _class_names(members), _class_names(controls)
    way, notes = _numbering(audited, given, others, guessed[: len(given)]) if given else (None, [])
    if not way:
        why = f"have {len(set(given))} classes, and the model {classes}"
        note = f"Accuracy was not checked: the training files {why if given else 'have no labels'}."
        known = dict(enumerate(audited.class_names))
        return Labelled(logits, guessed, None, None, [note, OWN_LABELS], known)
    right = float(np.mean([way[name] for name in given] == guessed[: len(given)]))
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
        return Labelled(logits, guessed, right, misfit, [OWN_LABELS])
    labels, called = np.array([way[name] for name in given]), {n: name for name, n in way.items()}
    doubt = (better := _better_scaling(audited, members, labels, guessed[: len(given)])) and (
        f"The model gets {right:.0%} of its training files right, and clearly more with {better}. "
        "So it was likely misread: check --mean and --std."
    )
    notes.insert(0, f"It tells {classes} classes apart.")
    if not others or not set(others) <= way.keys():
        return Labelled(logits, guessed, right, doubt, [*notes, OWN_LABELS], called)
    labels = np.r_[labels, [way[name] for name in others]]
    unseen = float(np.mean((labels == guessed)[len(given) :]))
    return Labelled(logits, labels, right, doubt, notes, called, unseen)


def label(
    audited: AuditedModel, members: Images, controls: Images, tick: Callable[[], object]
) -> Labelled:
    """Unless both sets have labels that fit, both get the model's own, and so are treated alike."""
    model = audited.target.model
    logits = np.concatenate([outputs(model, each.pixels, tick) for each in (members, controls)])
    if (task := task_of(members.classes, audited)) == "regression":
        return numbers(logits, members.classes, controls.classes)
    if task == "multi-label":
        return several_labels(logits, members.classes, controls.classes, audited.class_names)
    return _one_class_each(audited, members, controls, logits)
