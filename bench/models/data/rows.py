"""The fit of a model that gives a row for each image: several labels, or numbers."""

import numpy as np

from bench.datasets.labels import as_numbers
from bench.models.data.fit import CAUSES, NEAR_CHANCE, OWN_LABELS, Labelled

RESCALED = 0.1  # of the variance: so much more is explained after a rescaling that training made
BANDS, FILES_PER_BAND = 4, 50  # numbers are compared within bands, as classes are


def _fitting(labels: np.ndarray | None, logits: np.ndarray) -> np.ndarray | None:
    return labels if labels is not None and labels.shape[1:] == logits.shape[1:] else None


def _unchecked(given: np.ndarray | None, logits: np.ndarray) -> str:
    if given is None:
        return "The fit was not checked: the training files have no labels."
    return (
        f"The fit was not checked: the labels have {given[0].size} value(s) for an image, and the "
        f"model gives {logits.shape[1]}."
    )


def _balanced_accuracy(labels: np.ndarray, guessed: np.ndarray) -> float:
    """Most labels are absent, so those that are present count for half."""
    return float(np.mean([(guessed == labels)[labels == e].mean() for e in np.unique(labels)]))


def several_labels(
    logits: np.ndarray, given: np.ndarray | None, others: np.ndarray | None, names: list[str]
) -> Labelled:
    guessed = logits > 0
    if others is not None and others.ndim == 1 and others.dtype.kind == "i":  # one label each
        others = others[:, None] == np.arange(logits.shape[1])
    own, others = _fitting(given, logits), _fitting(others, logits)
    notes = [f"It gives each image any of {logits.shape[1]} labels, so several may apply."]
    labels, right, unseen, misfit = guessed, None, None, None
    if own is None:
        notes.append(_unchecked(given, logits))
    elif (right := _balanced_accuracy(own, guessed[: len(own)])) < (1 + NEAR_CHANCE) / 2:
        misfit = (
            f"The model gets only {right:.0%} of its training files' labels right, which is near "
            f"chance, so the model or the files were misread. {CAUSES}"
        )
    elif others is not None and others.dtype == bool:
        labels, unseen = np.r_[own, others], _balanced_accuracy(others, guessed[len(own) :])
    # A file's class is its most common label, which the controls are likeliest to share.
    strata = np.where(labels.any(1), (labels * labels.sum(0)).argmax(1), logits.shape[1])
    called = dict(enumerate(names)) | {logits.shape[1]: "no label"}
    notes += [OWN_LABELS] * (labels is guessed)
    return Labelled(logits, labels, right, misfit, notes, called, unseen, "multi-label", strata)


def _explained(numbers: np.ndarray, outputs: np.ndarray) -> float:
    return float(1 - np.mean(((numbers - outputs) ** 2).mean(0) / (numbers.var(0) + 1e-30)))


def numbers(logits: np.ndarray, given: np.ndarray | None, others: np.ndarray | None) -> Labelled:
    """The model's own numbers have no error, so without labels for both sets nothing is shown."""
    own, others = (_fitting(as_numbers(each), logits) for each in (given, others))
    notes = [f"It is a regression: it predicts {logits.shape[1]} number(s) for each image."]
    labels, right, misfit, strata = logits, None, None, np.zeros(len(logits), int)
    if own is None:
        notes.append(_unchecked(given, logits))
    else:
        outputs, centre = logits[: len(own)], own.mean(0)
        gain = outputs.std(0) / (own.std(0) + 1e-30)
        right = _explained(own, outputs)
        if (rescaled := _explained(gain * (own - centre) + outputs.mean(0), outputs)) > max(
            right + RESCALED, NEAR_CHANCE
        ):
            notes.append(
                "Its outputs fit the labels after a rescaling, which training likely made."
            )
            own, others = (
                None if each is None else gain * (each - centre) + outputs.mean(0)
                for each in (own, others)
            )
            right = rescaled
        if right < NEAR_CHANCE:
            misfit = (
                f"The model explains only {max(0, right):.0%} of the variance in its training "
                f"files' numbers, so the model or the files were misread. {CAUSES}"
            )
        elif others is None:
            misfit = (
                "The controls of a regression need their numbers too. Without them the loss can "
                "expose no file, and the model cannot pass."
            )
        else:
            labels = np.r_[own, others]
    bands = min(BANDS, 1 + len(labels) // FILES_PER_BAND) if labels is not logits else 1
    strata += np.digitize(labels[:, 0], np.quantile(labels[:, 0], np.arange(1, bands) / bands))
    called = {
        int(band): f"{values.min():.3g} to {values.max():.3g}"
        for band in np.unique(strata)
        for values in [labels[strata == band, 0]]
    }
    notes += [OWN_LABELS] * (labels is logits)
    return Labelled(logits, labels, right, misfit, notes, called, None, "regression", strata)
