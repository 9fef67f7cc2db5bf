"""Makes tuning.csv: a random sweep of the published attacks, scored on the true images.

    python -m results.experiments.tuning tuning.csv --draws 40

Each attack is tuned for each dataset and victim of the grid, over its sizes and seeds, and at the
length that the grid gives it. The first draw is the grid's own entry. Half of the others come from
the whole of `RANGES`, and the rest from near the best so far. Every draw is a row of the CSV file,
and a second call goes on from those. It prints each winner as an entry for a grid.
"""

import argparse
import json
import math
import random
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pandas as pd

import bench
from attacks.published.haim import KktHaim
from bench.pipeline.harness import InvalidReconstruction
from bench.planning.request import prepare

# The logarithm of each option is drawn evenly from its range.
RANGES = {
    "kkt-haim": {
        "start_scale": (1e-3, 0.3),
        "learning_rate": (0.03, 30.0),
        "multiplier_floor": (0.01, 0.5),
        "sharpness": (2.0, 150.0),
        "multiplier_rate": (1e-4, 0.1),
    },
    "ntk-loo": {
        "start_scale": (0.02, 0.3),
        "learning_rate": (0.01, 0.3),
        "multiplier_rate": (0.01, 1.0),
        "sharpness": (1.0, 50.0),
        "box": (0.03, 30.0),
        "smoothing": (1e-4, 1.0),
    },
    "simudy": {
        "replay_rate": (5e-3, 0.5),
        "start_scale": (0.05, 1.0),
        "learning_rate": (0.03, 1.0),
        "smoothing": (1e-3, 0.3),
    },
}
NEAR = 0.15  # of a range's logarithm: the deviation of a draw about the best so far
KEY = ["attack", "dataset", "victim", "entry"]


def drawn(ranges, generator, near=None):
    def one(name, low, high):
        if near and near.get(name):
            return near[name] * (high / low) ** generator.gauss(0, NEAR)
        return math.exp(generator.uniform(math.log(low), math.log(high)))

    return {name: float(f"{one(name, *ends):.2g}") for name, ends in ranges.items()}


@lru_cache(maxsize=8)
def trial_of(setting, device):
    data, victim = (part.component.instance() for part in (setting.dataset, setting.victim))
    trial = bench.train(data, victim, setting.n, setting.seed, device=device)
    return replace(trial, max_candidates=setting.budget)


def scores(cells, options, device):
    """The means over the cells. A run that diverges scores nothing."""
    attack, rows = type(cells[0].attack.component.instance())(**options), []
    for cell in cells:
        trial, started = trial_of(cell.setting, device), time.process_time()
        try:
            found = bench.attack(trial, attack)
        except InvalidReconstruction:
            found = None
        seconds = time.process_time() - started
        summary = bench.score(trial, found, exposure=False).summary if found else {}
        share = summary.get("recovered", 0) / trial.n
        rows.append({"share": share, "ssim": summary.get("ssim_mean", 0), "cpu_seconds": seconds})
    return pd.DataFrame(rows).mean().round(4).to_dict()


def in_full(cell, options):
    """With the values that the attack takes for those left out."""
    attack = type(cell.attack.component.instance())(**options)
    if isinstance(attack, KktHaim):
        return attack.model_dump() | attack.chosen(cell.setting.pool.input_shape)
    return attack.model_dump()


def best(rows):
    return max(rows, key=lambda row: (row["share"], row["ssim"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--grid", default="standard-1-tuning")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--attack", action="append", choices=RANGES, help="only this one")
    parser.add_argument("--victim", action="append", help="only the victim of this label")
    parser.add_argument("--n", action="append", type=int, help="only this size")
    parser.add_argument("--seed", action="append", type=int, help="only this seed")
    parser.add_argument("--near", action="store_true", help="for few draws: all near the best")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    groups = {}
    for cell in prepare(args.grid, None, [], victims=args.victim, seeds=args.seed).cells:
        attack, setting = cell.attack.component, cell.setting
        wanted = not args.n or setting.n in args.n
        if wanted and attack.name in (args.attack or RANGES) and not setting.refusal:
            key = attack.name, setting.dataset.label, setting.victim.label, attack.given
            groups.setdefault(key, []).append(cell)
    table = pd.read_csv(args.out).to_dict("records") if args.out.exists() else []
    for key, cells in groups.items():
        places = " ".join(f"n={cell.setting.n},seed={cell.setting.seed}" for cell in cells)
        named, (name, *_, entry) = dict(zip(KEY, key, strict=True)) | {"cells": places}, key
        rows = [row for row in table if named.items() <= row.items()]
        for draw in range(len(rows), args.draws):
            options = json.loads(entry)
            if draw:
                late = args.near or draw > args.draws / 2
                near = in_full(cells[0], json.loads(best(rows)["options"])) if late else None
                options |= drawn(RANGES[name], random.Random(f"{key} {draw}"), near)
            found = scores(cells, options, args.device)
            rows.append(named | {"draw": draw, "options": json.dumps(options)} | found)
            table.append(rows[-1])
            pd.DataFrame(table).to_csv(args.out, index=False)
        winner = best(rows)
        options = {"name": name} | json.loads(winner["options"])
        print(f"# {key[1]}, {key[2]}: {winner['share']:.0%} recovered, SSIM {winner['ssim']:.2f}")
        print("{", ", ".join(f"{k} = {json.dumps(v)}" for k, v in options.items()), "}", flush=True)


if __name__ == "__main__":
    main()
