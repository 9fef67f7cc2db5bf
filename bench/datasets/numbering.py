"""Which of the model's outputs each class name stands for."""

import re
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

Numbering = dict[str, int]
# A numbering that is read off the model's answers must hold for so many files that played no part.
LEARNED_ACCURACY, FEWEST_HELD_OUT = 0.85, 10


def _natural(name: str) -> list[int | str]:
    """As timm's datasets sort: without case, and 9 before 10."""
    return [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", name.lower())]


def usual_numberings(names: list[str], classes: int, known: list[str]) -> Iterator[Numbering]:
    """The model's own names; numbers as they stand; and the orders that libraries sort in."""
    if set(names) <= set(known):
        yield {name: index for index, name in enumerate(known)}
    numbers = all(name.removeprefix("-").isdecimal() for name in names)
    if numbers and all(0 <= int(name) < classes for name in names):
        yield {str(number): number for number in range(classes)} | {n: int(n) for n in names}
    if len(names) == classes:
        for key in (None, int if numbers else str.lower, _natural):
            yield {name: index for index, name in enumerate(sorted(names, key=key))}


def _assigned(rows: np.ndarray, guessed: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    counts = np.zeros(shape)
    np.add.at(counts, (rows, guessed), 1)
    return linear_sum_assignment(counts, maximize=True)[1]


def unusual_numbering(given: list[str], guessed: np.ndarray, classes: int) -> Numbering | None:
    """For a list of the trainer's own, or a class that has no files. It must fit nearly all."""
    names, rows = np.unique(given, return_inverse=True)
    if not 1 < len(names) <= classes:
        return None
    for first in {0, classes - len(names)}:  # a stray folder, hidden or empty, took a number
        if np.mean(first + rows == guessed) >= LEARNED_ACCURACY and len(given) >= FEWEST_HELD_OUT:
            return {name: first + index for index, name in enumerate(names.tolist())}
    shape, odd = (len(names), classes), rows.argsort(kind="stable").argsort() % 2 == 1
    right = sum(
        (_assigned(rows[half], guessed[half], shape)[rows[~half]] == guessed[~half]).sum()
        for half in (odd, ~odd)
    )
    blind = np.bincount(rows).max() / len(rows)  # what one answer for all would get
    if right < max(FEWEST_HELD_OUT, (blind + LEARNED_ACCURACY * (1 - blind)) * len(rows)):
        return None
    return dict(zip(names.tolist(), _assigned(rows, guessed, shape).tolist(), strict=True))
