"""The least ε of differential privacy that a measured exposure implies.

Suppose that each file went to training with probability p, and otherwise to the controls. If the
training was (ε, δ)-private, a file that is guessed to be a training file is one with probability at
most q = p·e^ε / (p·e^ε + 1 − p). Steinke, Nasr and Jagielski show that the right guesses of one run
are then no more than so many independent draws would give, but for a term in δ (arXiv
2305.08846). An ε under which our guesses would be too lucky is ruled out.

Each class has its own p, or else a score that only knew the classes would seem to prove a leak.
Draws with unequal chances have a thinner tail than as many at their mean chance (Hoeffding, 1956).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from bench.scoring.exposure import Exposure

DELTA = 1e-5
SIGNIFICANCE = 0.05
# How many files to guess, as shares of the set that is sought. Few guesses find a leak of a few
# files, and many a faint leak of all. Each further share costs the others some power.
SHARES = (1 / 16, 1 / 4, 1)
MOST_EPSILON = 20.0


def _chance(epsilon: float, right: int, log_odds: np.ndarray, files: int) -> float:
    """Return the chance of so many right guesses or more. `log_odds` are those of blind guesses."""
    each = expit(epsilon + log_odds).mean()
    tails = binom.sf(right - 1 - np.arange(right + 1), len(log_odds), each)
    slope = np.max((tails[1:] - tails[0]) / np.arange(1, right + 1), initial=0)
    return float(tails[0] + 2 * files * DELTA * slope)


def epsilon_at_least(found: Exposure, tried: int = 1) -> float:
    """Bound ε by scores that are higher for training files, and the best of `tried` kinds."""
    scores = np.r_[found.members, found.controls]
    member = np.arange(len(scores)) < len(found.members)
    classes = np.unique(found.classes, return_inverse=True)[1]
    log_odds = np.log(np.bincount(classes, member) / np.bincount(classes, ~member))[classes]
    least, allowed = 0.0, SIGNIFICANCE / (2 * tried * len(SHARES))
    for sought, sign in ((member, 1), (~member, -1)):
        order = np.lexsort((sought, -sign * scores))  # so that a tie counts as a wrong guess
        for guessed in (order[: int(np.ceil(share * sought.sum()))] for share in SHARES):
            test = int(sought[guessed].sum()), sign * log_odds[guessed], len(scores)
            if _chance(least, *test) < allowed:
                least = brentq(lambda e, t=test: _chance(e, *t) - allowed, least, MOST_EPSILON)
    return float(np.floor(100 * least) / 100)
