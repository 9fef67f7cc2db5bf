"""Makes verdicts.csv: how often the verdict on membership is wrong, in audits and simulated.

    python -m results.experiments.verdicts verdicts.csv cifar10.npz mnist.npz

Each audit is judged as if no attack on pictures applied, the case that passes most easily.
"""

import argparse
import copy
import itertools
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy import ndimage, stats
from torch import nn

import bench
from attacks.auto import Survey
from bench.audit.checks.membership.rule import Membership
from bench.scoring.exposure import exposure

TRAINED, CLASSES, SIMULATED = 400, 10, 500
CONDITIONS = ["plain", "uneven classes", "a class lacks", "copies", "few controls", "other source"]
NO_PICTURES = Survey("none", False, False, None, [])


def trained(images, labels):
    x = torch.tensor(images).reshape(*images.shape[:3], -1).permute(0, 3, 1, 2) / 127.5 - 1
    layers = nn.Linear(x[0].numel(), 64), nn.ReLU(), nn.Linear(64, CLASSES)
    model = nn.Sequential(nn.Flatten(), *layers)
    start, step = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.01, 0.9)
    for batch in (batch for _ in range(20) for batch in torch.randperm(len(x)).split(20)):
        step.zero_grad()
        F.cross_entropy(model(x[batch]), torch.tensor(labels).long()[batch]).backward()
        step.step()
    return model, {"input_shape": x.shape[1:], "mean": 0.5, "std": 0.5, "initial": start}


def drawn(rng, rows, labels, count, shares):
    chances = shares[labels[rows]]
    count = min(count, (chances > 0).sum() * 3 // 4)
    return rng.choice(rows, count, replace=False, p=chances / chances.sum())


def with_bursts(rng, images, labels):
    """A tenth of the files come up to 20 times: as they are, or noisy and shifted by a pixel."""
    rows = np.repeat(np.arange(len(images) // 10), rng.integers(1, 20, len(images) // 10))
    shots = images[rows]
    if rng.random() < 0.5:
        shots = np.stack([np.roll(each, rng.integers(-1, 2), 1) for each in shots])
        shots = (shots + rng.normal(0, 3, shots.shape)).clip(0, 255).astype(np.uint8)
    return np.r_[images, shots], np.r_[labels, labels[rows]]


def from_elsewhere(rng, images):
    strength, values = rng.uniform(0.2, 1), images.astype(float)
    changed = [
        ndimage.gaussian_filter(values, 1.5 * strength, axes=(1, 2)),
        values + rng.normal(0, 60 * strength, values.shape),
        values * (1 - 0.6 * strength),
    ][rng.integers(3)]
    return changed.clip(0, 255).astype(np.uint8)


def two_sets(rng, condition, images, labels, seen):
    shares = [np.ones(CLASSES), np.ones(CLASSES)]
    if condition == "uneven classes":
        shares = rng.dirichlet(np.full(CLASSES, 0.7), 2)
    elif condition == "a class lacks":
        shares[1][rng.permutation(CLASSES)[: rng.integers(1, 6)]] = 0
    claimed = np.arange(TRAINED) if seen else np.arange(TRAINED, 1500)
    controls = rng.choice([20, 50, 100] if condition == "few controls" else [150, 300, 600])
    counts = rng.choice([30, 100, 300]), controls
    pools = claimed, np.arange(1500, len(labels))
    rows = (drawn(rng, *e[:1], labels, *e[1:]) for e in zip(pools, counts, shares, strict=True))
    own, others = ((images[each], labels[each]) for each in rows)
    if condition == "copies":
        own = with_bursts(rng, *own)
    elif condition == "other source":
        others = from_elsewhere(rng, others[0]), others[1]
    return own, others


def audited(file, seed, repeats, folder):
    data, rng = np.load(file), np.random.default_rng(seed)
    order = rng.permutation(len(data["labels"]))
    images, labels = data["images"][order], data["labels"][order]
    if images.ndim == 4:  # at half their size, which is quicker
        images = images.reshape(-1, 16, 2, 16, 2, 3).mean((2, 4)).astype(np.uint8)
    torch.manual_seed(seed)
    model, options = trained(images[:TRAINED], labels[:TRAINED])
    paths = {"train_data": folder / "train.npz", "control_data": folder / "control.npz"}
    for condition, seen, _ in itertools.product(CONDITIONS, (False, True), range(repeats)):
        sets = two_sets(rng, condition, images, labels, seen)
        for path, (pixels, classes) in zip(paths.values(), sets, strict=True):
            np.savez(path, images=pixels, labels=classes)
        with mock.patch("bench.audit.run.survey_of", return_value=NO_PICTURES):
            found = bench.audit_model(model, attacks=["none"], quiet=True, **paths, **options)
        yield "audits", "trained on" if seen else "never seen", condition, found.verdict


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
            yield "simulated", truth, f"{controls} controls", word


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--repeats", type=int, default=6)
    args = parser.parse_args()
    seeds = args.seed or [0, 1, 2]
    rows = list(simulated(np.random.default_rng(seeds[0])))
    with tempfile.TemporaryDirectory() as folder:
        for file, seed in itertools.product(args.files, seeds):
            rows += audited(file, seed, args.repeats, Path(folder))
    names = ["kind", "truth", "condition"]
    table = pd.DataFrame(rows, columns=[*names, "verdict"]).groupby(names, sort=False).verdict
    table.value_counts().unstack(fill_value=0).to_csv(args.table)


if __name__ == "__main__":
    main()
