"""The bound on ε holds for mechanisms whose ε is known, and is not far below it."""

import numpy as np
import pytest

from bench.audit.checks.membership.epsilon import epsilon_at_least


def bounds(draw, runs, members=300, controls=700):
    random = np.random.default_rng(0)
    return np.array(
        [epsilon_at_least(1 + draw(random, members), draw(random, controls)) for _ in range(runs)]
    )


@pytest.mark.parametrize("epsilon", [0.5, 2.0])
def test_the_laplace_mechanism(epsilon):
    found = bounds(lambda random, count: random.laplace(0, 1 / epsilon, count), 60)
    assert (found > epsilon).mean() <= 0.05 and np.median(found) > 0.3 * epsilon


def test_scores_that_say_nothing_imply_nothing():
    found = bounds(lambda random, count: random.normal(0, 1e6, count), 100)
    assert (found > 0).mean() <= 0.05
    assert epsilon_at_least(np.zeros(50), np.zeros(50)) == 0


def test_more_files_can_prove_more():
    few, many = (epsilon_at_least(np.ones(count), np.zeros(count)) for count in (10, 1000))
    assert 0 < few < 1 and 5 < many < 6
