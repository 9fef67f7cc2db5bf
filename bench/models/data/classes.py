"""The fit of a model that gives one class to each image.

In this file `given` are the classes of the training files, and `others` those of the controls.
`spare` are classes of training files that a sample left out.
"""

import numpy as np
from scipy.special import expit, softmax

from bench.datasets.numbering import Numbering, unusual_numbering, usual_numberings
from bench.models.data.embeddings import fit_embeddings, gives_embeddings
from bench.models.data.fit import (
    NEAR_CHANCE,
    PREDICTED_LABELS,
    UNUSUAL_ORDER,
    LabelFit,
    poor_fit,
)
from bench.models.loading import LoadedModel
from bench.scoring.margins import predictions

OVERCONFIDENT = 0.3  # a model that expects so much more accuracy than it has was fed wrongly
FIRST_OUTPUTS = 0.9  # if so many predictions are among the first outputs, only those are in use


def class_of_each(labels: np.ndarray | None) -> list[str]:
    """Return each file's class as text, or nothing if the files have no single class."""
    return labels.astype(str).tolist() if labels is not None and labels.ndim == 1 else []


def _numbered(numbering: Numbering, names: list[str]) -> np.ndarray:
    return np.array([numbering[name] for name in names])


def _lead_on_chance(labels: np.ndarray, predicted: np.ndarray) -> float:
    """Return how far the accuracy lies on the way from that of shuffled predictions to 1."""
    shares = (np.bincount(each) / len(labels) for each in (labels, predicted))
    chance = min(0.9, sum(a * b for a, b in zip(*shares, strict=False)))
    return float(np.mean(labels == predicted) - chance) / (1 - chance)


def _usual_numbering(
    model: LoadedModel, given: list[str], others: list[str], predicted: np.ndarray
) -> Numbering | None:
    """Return the usual numbering of the classes that fits best, if any can be the model's."""
    classes, numberings = model.target.num_classes, list[Numbering]()
    for both in (given, given + others):  # a sample may lack a class that the controls have
        names = sorted(set(both))
        numberings += usual_numberings(names, classes, model.class_names)
        if 1 < len(names) < classes and np.mean(predicted < len(names)) >= FIRST_OUTPUTS:
            numberings += usual_numberings(names, len(names), [])  # it kept its base's larger head
    return max(
        numberings, key=lambda way: np.mean(_numbered(way, given) == predicted), default=None
    )


def _confidence(logits: np.ndarray) -> float:
    """Return the accuracy that the model itself expects."""
    sureness = expit(np.abs(logits)) if logits.shape[1] == 1 else softmax(logits, 1).max(1)
    return float(sureness.mean())


def fit_classes(
    model: LoadedModel,
    logits: np.ndarray,
    count: int,
    given: list[str],
    others: list[str],
    spare: list[str],
) -> LabelFit:
    """Number the classes as the model does, and measure its accuracy on the first `count` files."""
    classes, predicted = model.target.num_classes, predictions(logits)
    own = predicted[:count]
    numbering = _usual_numbering(model, given, others + spare, own) if given else None
    lead = _lead_on_chance(_numbered(numbering, given), own) if numbering else -np.inf
    if lead < NEAR_CHANCE and gives_embeddings(model, logits, given):
        return fit_embeddings(logits, given, others)

    notes = [f"It tells {classes} classes apart."]
    unusual = unusual_numbering(given, own, classes)
    if unusual and (unusual_lead := _lead_on_chance(_numbered(unusual, given), own)) > lead:
        numbering, lead = unusual, unusual_lead
        notes.append(f"{UNUSUAL_ORDER}: {', '.join(sorted(unusual, key=unusual.__getitem__)[:8])}.")
    if not numbering:
        why = f"{len(set(given))} classes, and the model {classes}" if given else "no labels"
        notes = [f"Accuracy was not checked: the training files have {why}.", PREDICTED_LABELS]
        return LabelFit(logits, predicted, notes, class_names=dict(enumerate(model.class_names)))

    numbers, misfit, underfit = _numbered(numbering, given), None, None
    accuracy, control_accuracy, misnumbered = float(np.mean(numbers == own)), None, False
    if lead < NEAR_CHANCE:
        misnumbered = unusual_numbering(given, own, classes, NEAR_CHANCE) is not None
        misfit, underfit = poor_fit(
            f"The model gets only {accuracy:.0%} of its training files right",
            misnumbered or _confidence(logits[:count]) > accuracy + OVERCONFIDENT,
        )
    if others and set(others) <= numbering.keys() and not misnumbered:
        labels = np.r_[numbers, _numbered(numbering, others)]
        control_accuracy = float(np.mean((labels == predicted)[count:]))
    else:
        labels = predicted
        notes.append(PREDICTED_LABELS)
    return LabelFit(
        logits,
        labels,
        notes,
        given=numbers,
        accuracy=accuracy,
        control_accuracy=control_accuracy,
        misfit=misfit,
        underfit=underfit,
        class_names={number: name for name, number in numbering.items()},
    )
