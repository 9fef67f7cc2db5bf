"""The fit of a model that gives one class to each image."""

import numpy as np

from bench.datasets.arrays import as_pixels
from bench.datasets.numbering import Numbering, unusual_numbering, usual_numberings
from bench.models.data.fit import (
    MISREADING_CAUSES,
    NEAR_CHANCE,
    PREDICTED_LABELS,
    UNUSUAL_ORDER,
    LabelFit,
)
from bench.models.data.owner_data import Images
from bench.models.loading import LoadedModel
from bench.scoring.margins import predictions
from bench.scoring.outputs import outputs

DOUBTFUL_ERRORS = 0.1  # a model that errs so often is tried with the usual normalisations
RETRIED_FILES = 128
MENDED_SHARE = 0.5  # of its errors: if another normalisation mends so many, the given one is wrong
FEWEST_MENDED = 8  # files
USUAL_NORMALISATIONS = {
    "--mean 0 --std 1": (0.0, 1.0),
    "--mean 0.5 --std 0.5": (0.5, 0.5),
    "--mean 0.45 --std 0.225": (0.45, 0.225),
}


def _better_normalisation(
    model: LoadedModel, members: Images, labels: np.ndarray, predicted: np.ndarray
) -> str | None:
    """Return the flags of a usual normalisation under which the model fits clearly better."""
    labels = labels[:RETRIED_FILES]
    errors = int((labels != predicted[:RETRIED_FILES]).sum())
    if errors < max(FEWEST_MENDED, DOUBTFUL_ERRORS * len(labels)):
        return None
    pixels = as_pixels(members.pixels[:RETRIED_FILES])
    own = float(pixels.mean()), float(pixels.std()) + 1e-6
    normalisations = USUAL_NORMALISATIONS | {"--mean {:.2g} --std {:.2g}".format(*own): own}
    left = {}
    for flags, (mean, std) in normalisations.items():
        logits = outputs(model.target.model, model.denormalised((pixels - mean) / std))
        left[flags] = (predictions(logits) != labels).sum()
    best = min(left, key=left.__getitem__)
    return best if errors - left[best] >= max(FEWEST_MENDED, MENDED_SHARE * errors) else None


def _best_numbering(
    model: LoadedModel, given: list[str], others: list[str], predicted: np.ndarray
) -> tuple[Numbering | None, list[str]]:
    """Find the numbering of the training files' classes that fits best, and notes on it."""
    if not given:
        return None, []

    def accuracy(numbering: Numbering) -> float:
        return float(np.mean([numbering[name] for name in given] == predicted))

    classes = model.target.num_classes
    numberings = [
        numbering
        for names in (given, given + others)  # a sample may lack a class that the controls have
        for numbering in usual_numberings(sorted(set(names)), classes, model.class_names)
    ]
    usual = max(numberings, key=accuracy, default=None)
    unusual = unusual_numbering(given, predicted, classes)
    if unusual and (not usual or accuracy(unusual) > accuracy(usual)):
        order = ", ".join(sorted(unusual, key=unusual.__getitem__)[:8])
        return unusual, [f"{UNUSUAL_ORDER}: {order}."]
    return usual, []


def _class_of_each(images: Images) -> list[str]:
    single = images.classes is not None and images.classes.ndim == 1
    return np.asarray(images.classes).astype(str).tolist() if single else []


def _chance_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float:
    """Return the accuracy of these predictions if they were dealt out at random, up to 0.9."""
    shares = (np.bincount(each) / len(labels) for each in (labels, predicted))
    return min(0.9, sum(a * b for a, b in zip(*shares, strict=False)))


def fit_classes(
    model: LoadedModel, members: Images, controls: Images, logits: np.ndarray
) -> LabelFit:
    """Number the files' classes as the model does, and measure its accuracy on them."""
    classes, count, predicted = model.target.num_classes, len(members), predictions(logits)
    given, others = _class_of_each(members), _class_of_each(controls)
    numbering, notes = _best_numbering(model, given, others, predicted[:count])
    if not numbering:
        why = f"{len(set(given))} classes, and the model {classes}" if given else "no labels"
        notes = [f"Accuracy was not checked: the training files have {why}.", PREDICTED_LABELS]
        return LabelFit(logits, predicted, notes, class_names=dict(enumerate(model.class_names)))

    labels = np.array([numbering[name] for name in given])
    accuracy = float(np.mean(labels == predicted[:count]))
    chance = _chance_accuracy(labels, predicted[:count])
    if accuracy < chance + NEAR_CHANCE * (1 - chance):
        why = (
            f"The model gets only {accuracy:.0%} of its training files right, which is near "
            f"chance, so the model or the files were misread. {MISREADING_CAUSES}"
        )
        return LabelFit(logits, predicted, [PREDICTED_LABELS], accuracy=accuracy, misfit=why)

    misfit, control_accuracy = None, None
    if better := _better_normalisation(model, members, labels, predicted[:count]):
        misfit = (
            f"The model gets {accuracy:.0%} of its training files right, and clearly more with "
            f"{better}. So it was likely misread: check --mean and --std."
        )
    notes.insert(0, f"It tells {classes} classes apart.")
    if others and set(others) <= numbering.keys():
        labels = np.r_[labels, [numbering[name] for name in others]]
        control_accuracy = float(np.mean((labels == predicted)[count:]))
    else:
        labels = predicted
        notes.append(PREDICTED_LABELS)
    return LabelFit(
        logits,
        labels,
        notes,
        accuracy=accuracy,
        control_accuracy=control_accuracy,
        misfit=misfit,
        class_names={number: name for name, number in numbering.items()},
    )
