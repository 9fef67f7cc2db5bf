"""Makes shadows.csv: exposure beside LiRA (Carlini et al., arXiv 2112.03570), on one victim.

    python -m results.experiments.shadow_models shadows.csv cifar10.npz

Each shadow model is trained as the victim was, on as many of the files that are to be scored.
LiRA fits a Gaussian to each file's log-odds with and without it, with one variance for all files.
"""

import argparse
import time

import numpy as np
import pandas as pd

from bench.datasets.builtin import Npz
from bench.datasets.split import load_pool
from bench.pipeline import steps
from bench.scoring.exposure import exposure
from bench.scoring.margins import loss_scores
from bench.scoring.outputs import outputs
from victims.architectures.everyday import MlpEveryday

N, SHADOWS, CLASSES = 500, 8, 10
VICTIM = MlpEveryday(epochs=15, batch_size=20)


def lira(files, own, rng):
    """Each file is in half of the shadow models."""
    halves = [rng.permutation(2 * N) < N for _ in range(SHADOWS // 2)]
    inside, odds = np.array([*halves, *(~half for half in halves)]), []
    for rows in inside:
        shadow = steps.train(VICTIM, files.take(rows), CLASSES, int(rng.integers(2**31)), "cpu")
        odds.append(loss_scores(outputs(shadow.model, files.stored), files.labels))
    surprise = []
    for side in (~inside, inside):
        values = np.ma.array(odds, mask=~side)
        mean = values.mean(0).data
        surprise.append((own - mean) ** 2 / (values - mean).var())
    return surprise[0] - surprise[1]


def measure(pool, seed):
    split = pool.split(N, seed)
    members, controls = split.members(), pool.take(split.control_indices[:N])
    victim = steps.train(VICTIM, members, CLASSES, seed, "cpu")
    began = time.process_time()
    logits = steps.logits(victim.model, members, controls)
    ours = steps.expose(VICTIM, victim.model, victim.initial_model, members, controls, logits)
    between = time.process_time()
    files = pool.take(np.r_[members.indices, controls.indices])
    own = loss_scores(np.r_[logits["members"], logits["controls"]], files.labels)
    theirs = exposure(lira(files, own, np.random.default_rng(seed)), N, files.labels)
    row = {"seed": seed, **ours, "core_seconds": between - began}
    row |= {"lira_rate": theirs.rate, "lira_auc": theirs.auc}
    return row | {"lira_core_seconds": time.process_time() - between}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("file")
    parser.add_argument("--seed", type=int, action="append")
    args = parser.parse_args()
    pool = load_pool(Npz(path=args.file))
    rows = [measure(pool, seed) for seed in args.seed or [0, 1, 2]]
    pd.DataFrame(rows).round(3).to_csv(args.table, index=False)


if __name__ == "__main__":
    main()
