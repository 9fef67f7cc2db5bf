"""The least ε of differential privacy that a measured exposure implies.

Suppose that each file went to training with probability p, and otherwise to the controls. If the
training was (ε, δ)-private, a file that is guessed to be a training file is one with probability at
most q = p·e^ε / (p·e^ε + 1 − p). Steinke, Nasr and Jagielski show that the right guesses of one run
are then no more than so many independent draws would give, but for a term in δ (arXiv
2305.08846). An ε under which our guesses would be too lucky is ruled out.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

DELTA = 1e-5
SIGNIFICANCE = 0.05
# How many files to guess, as shares of the set that is sought. Few guesses find a leak of a few
# files, and many a faint leak of all. Each further share costs the others some power.
SHARES = (1 / 16, 1 / 4, 1)
MOST_EPSILON = 20.0


def _chance(epsilon: float, right: int, guesses: int, odds: float, files: int) -> float:
    """Return the chance of so many right guesses or more. `odds` are those of a blind guess."""
    tails = binom.sf(right - 1 - np.arange(right + 1), guesses, expit(epsilon + np.log(odds)))
    slope = np.max((tails[1:] - tails[0]) / np.arange(1, right + 1), initial=0)
    return float(tails[0] + 2 * files * DELTA * slope)


def epsilon_at_least(members: np.ndarray, controls: np.ndarray, tried: int = 1) -> float:
    """Bound ε by scores that are higher for training files, and the best of `tried` kinds."""
    least, files = 0.0, len(members) + len(controls)
    allowed = SIGNIFICANCE / (2 * tried * len(SHARES))
    for sought, others in ((members, controls), (-controls, -members)):
        # The others come first, so that a tie counts as a wrong guess.
        found = np.argsort(-np.r_[others, sought], kind="stable") >= len(others)
        for guesses in (int(np.ceil(share * len(sought))) for share in SHARES):
            test = int(found[:guesses].sum()), guesses, len(sought) / len(others), files
            if _chance(least, *test) < allowed:
                least = brentq(lambda e, t=test: _chance(e, *t) - allowed, least, MOST_EPSILON)
    return float(np.floor(100 * least) / 100)
