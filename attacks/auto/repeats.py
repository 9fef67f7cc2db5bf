"""Ways to run a solver several times, independently, so that the runs can check each other.

Each run's candidates are limited by the weights and by their cost, never by the caller's budget.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from attacks.dense.case import Case
from attacks.dense.features import span
from attacks.dense.frequencies import image_row_space
from attacks.interface import Reconstruction
from attacks.numerics.rowspace import row_space

MOST_BLIND, SPARE = 400, 64  # candidates; the spare ones look for samples below the noise floor
MOST_FROM_FEATURES = 120  # each of these costs a pass through the network
MOST_RESTARTS, RESTART_WORK = 4, 240  # restarts times the rank, which keeps an audit to minutes
COARSENESS, COARSEST = (1.0, 1.3), 2.4  # the runs differ in how many images they suppose

Solver = Callable[[Case], Reconstruction]
Runs = list[tuple[Solver, Case]]
Plan = Callable[[Solver, Case], Runs]


def _within(case: Case, most: int) -> Case:
    return replace(case, target=replace(case.target, max_candidates=most))


def once(solve: Solver, case: Case) -> Runs:
    return [(solve, _within(case, MOST_FROM_FEATURES))]


def checking_itself(solve: Solver, case: Case) -> Runs:
    """For a solver that compares independent starts of its own."""
    return [(solve, case)]


def by_guesses_of_n(solve: Solver, case: Case) -> Runs:
    case = case if case.raw else _within(case, MOST_FROM_FEATURES)
    return [(solve, replace(case, coarseness=each)) for each in COARSENESS]


def by_wider_guesses(solve: Solver, case: Case) -> Runs:
    """Where the weights say nothing of n."""
    return [*by_guesses_of_n(solve, case), (solve, replace(case, coarseness=COARSEST))]


def by_restarts(solve: Solver, case: Case) -> Runs:
    if case.known:
        return by_guesses_of_n(solve, case)
    rank = image_row_space(case.weight, case.target.input_shape, MOST_BLIND).rank
    count = min(MOST_RESTARTS, max(2, RESTART_WORK // max(1, rank)))
    return [(solve, _within(case, min(MOST_BLIND, 2 * rank + SPARE)))] * count


def beside_the_span_test(solve: Solver, case: Case) -> Runs:
    if case.known:
        return by_guesses_of_n(solve, case)
    case = _within(
        case, min(2 * MOST_FROM_FEATURES, 2 * row_space(case.weight, MOST_BLIND).rank + 8)
    )
    return [(partial(span.solve, with_equation=False), case), (solve, case)]
