"""The bound on ε holds for mechanisms whose ε is known, and is not far below it."""

import numpy as np
import pytest

from bench.audit.checks.membership.epsilon import epsilon_at_least
from bench.scoring.exposure import exposure


def bound(members, controls, classes=None):
    return epsilon_at_least(exposure(np.r_[members, controls], len(members), classes))


def bounds(draw, runs, members=300, controls=700):
    random = np.random.default_rng(0)
    return np.array([bound(1 + draw(random, members), draw(random, controls)) for _ in range(runs)])


@pytest.mark.parametrize("epsilon", [0.5, 2.0])
def test_the_laplace_mechanism(epsilon):
    found = bounds(lambda random, count: random.laplace(0, 1 / epsilon, count), 60)
    assert (found > epsilon).mean() <= 0.05 and np.median(found) > 0.3 * epsilon


def test_scores_that_say_nothing_imply_nothing():
    found = bounds(lambda random, count: random.normal(0, 1e6, count), 100)
    assert (found > 0).mean() <= 0.05
    assert bound(np.zeros(50), np.zeros(50)) == 0


def test_more_files_can_prove_more():
    few, many = (bound(np.ones(count), np.zeros(count)) for count in (10, 1000))
    assert 0 < few < 1 and 5 < many < 6


def test_sets_whose_classes_are_mixed_differently():
    random, found = np.random.default_rng(0), []
    for _ in range(30):
        classes = (random.random(2000) < np.repeat([0.8, 0.2], 1000)).astype(int)
        scores = random.laplace(0, 1 / 0.5, 2000) + 6 * classes
        found.append(bound(1 + scores[:1000], scores[1000:], classes))
    assert (np.array(found) > 0.5).mean() <= 0.05 and np.median(found) > 0
