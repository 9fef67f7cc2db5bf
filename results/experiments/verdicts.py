"""Makes verdicts.csv: how often the verdict on membership is wrong, on simulated scores.

python -m results.experiments.verdicts verdicts.csv
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bench.audit.checks.membership.rule import Membership
from bench.scoring.exposure import exposure

CLASSES = 10
SIMULATED = 500


def simulated(rng):
    """Each class has a level and a spread of its own, and each set its own mix of classes."""
    leaks = {
        "never seen": lambda n: rng.normal(size=n),
        "10% exposed": lambda n: rng.normal(stats.norm.isf(0.01) - stats.norm.isf(0.1), size=n),
        "10% exposed, the rest hidden": lambda n: rng.normal(9 * (rng.random(n) < 0.1)),
        "area 0.95, none exposed": lambda n: stats.norm.ppf(rng.uniform(0.91, 0.99, n)),
    }
    for (truth, draw), controls in itertools.product(leaks.items(), (20, 100, 1000)):
        for _ in range(SIMULATED):
            count = rng.choice([30, 300, 1000])
            mixes = rng.dirichlet(np.full(CLASSES, 3), 2)
            sizes = zip((count, controls), mixes, strict=True)
            classes = np.concatenate([rng.choice(CLASSES, size, p=mix) for size, mix in sizes])
            level, spread = rng.normal(0, 0.2, CLASSES), rng.uniform(0.9, 1.1, CLASSES)
            scores = np.r_[draw(count), rng.normal(size=controls)] * spread[classes]
            found = exposure(scores + level[classes], count, classes)
            told = Membership({"body": found, "loss": found}, start="base")
            word = "leaks" if told.leaks else "inconclusive" if told.doubts else "nothing-found"
            yield truth, f"{controls} controls", word


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = list(simulated(np.random.default_rng(args.seed)))
    names = ["truth", "condition"]
    table = pd.DataFrame(rows, columns=[*names, "verdict"]).groupby(names, sort=False).verdict
    table.value_counts().unstack(fill_value=0).to_csv(args.table)


if __name__ == "__main__":
    main()
