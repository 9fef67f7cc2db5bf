"""Which of the model's outputs each class name stands for."""

from collections.abc import Iterator

import numpy as np
from natsort import natsort_keygen, ns
from scipy.optimize import linear_sum_assignment

Numbering = dict[str, int]
natural_key = natsort_keygen(alg=ns.IGNORECASE)  # sorts "class2" before "class10"
LEARNED_ACCURACY = 0.85  # that a numbering which is read off the model's predictions must reach
FEWEST_HELD_OUT = 10  # files that must bear it out, having played no part in finding it


def usual_numberings(names: list[str], classes: int, known: list[str]) -> Iterator[Numbering]:
    """Yield the model's `known` names, numbers as they stand, and the orders of libraries."""
    if set(names) <= set(known):
        yield {name: index for index, name in enumerate(known)}
    numbers = all(name.removeprefix("-").isdecimal() for name in names)
    if numbers and all(0 <= int(name) < classes for name in names):
        yield {str(number): number for number in range(classes)} | {n: int(n) for n in names}
    if len(names) == classes:
        for key in (None, int if numbers else str.lower, natural_key):
            yield {name: index for index, name in enumerate(sorted(names, key=key))}


def _best_assignment(rows: np.ndarray, predicted: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Give each class name the output that most of its files get, one to one."""
    counts = np.zeros(shape)
    np.add.at(counts, (rows, predicted), 1)
    return linear_sum_assignment(counts, maximize=True)[1]


def unusual_numbering(
    given: list[str], predicted: np.ndarray, classes: int, least: float = LEARNED_ACCURACY
) -> Numbering | None:
    """Read a numbering off the model's predictions, if one fits the share `least` of the files.

    The trainer may have had a list of their own, or a class that has no files.
    """
    names, rows = np.unique(given, return_inverse=True)
    if not 1 < len(names) <= classes:
        return None
    for first in {0, classes - len(names)}:  # a stray folder, hidden or empty, took a number
        if np.mean(first + rows == predicted) >= LEARNED_ACCURACY and len(given) >= FEWEST_HELD_OUT:
            return {name: first + index for index, name in enumerate(names.tolist())}
    shape, odd = (len(names), classes), rows.argsort(kind="stable").argsort() % 2 == 1
    right = sum(
        (
            _best_assignment(rows[half], predicted[half], shape)[rows[~half]] == predicted[~half]
        ).sum()
        for half in (odd, ~odd)
    )
    blind = np.bincount(rows).max() / len(rows)  # what one prediction for all would get
    if right < max(FEWEST_HELD_OUT, (blind + least * (1 - blind)) * len(rows)):
        return None
    return dict(zip(names.tolist(), _best_assignment(rows, predicted, shape).tolist(), strict=True))
