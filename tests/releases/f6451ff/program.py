"""A program that follows the docs of release f6451ff, with the names and flags that they show.

It works in the current folder. That release made the folders `run` and `audit` here.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from distributed import LocalCluster
from plugin import Blobs, Rows, network

import attacks
import bench

PLUGIN, GRID = Path(__file__).with_name("plugin.py"), Path(__file__).with_name("grid.toml")


def trainrecon(line):
    sys.argv = ["trainrecon", *(word.format(plugin=PLUGIN, grid=GRID) for word in line.split())]
    try:
        runpy.run_module("bench", run_name="__main__")
    except SystemExit as ended:
        assert not ended.code, line


def python_api():
    trial = bench.train("mnist-5k", {"name": "mlp", "width": 16, "stop_loss": 0.01}, n=4, seed=1)
    assert isinstance(trial, bench.Trial)
    found = bench.attack(trial, Rows(contrast=0.1))
    assert isinstance(found, attacks.Reconstruction)
    scores = bench.score(trial, found)
    assert isinstance(scores, bench.Scores) and scores.summary["candidates"] == 8
    assert len(scores.samples) == 8 and scores.picture.width
    for name in ("mean-image", "weight-rows"):
        assert len(bench.attack(trial, name).candidates)
    for error, attack in ((attacks.NotApplicable, "span"), (bench.InputError, "absent")):
        try:
            bench.attack(trial, attack)
        except error:
            continue
        raise AssertionError(f"no {error.__name__}")

    searches = [{"name": name, "steps": 2} for name in ("kkt", "ntk", "kkt-haim", "model-inversion")]
    victim = {"name": "mlp", "width": 16, "stop_loss": 0.01}
    grid = {"datasets": ["control.npz"], "victims": [victim], "sizes": [2], "attacks": ["mean-image"]}
    results = bench.run(grid, attacks=searches, seeds=[1], threads=1)
    assert isinstance(results, bench.Results)
    assert results.leaderboard.status.tolist() == 4 * ["ok"] and len(results.samples)


def runs():
    grid = "run --grid {grid} --plugin {plugin} --out run"
    trainrecon("list attacks")
    trainrecon("check rows --plugin {plugin}")
    trainrecon(f"{grid} --dry-run --dataset blobs --victim small --attack kkt --n 4 --seed 1")
    trainrecon(f"{grid} --device cpu --threads 1 --timeout 600 --memory-gb 8")
    trainrecon(f"{grid} --workers 1")
    with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster:
        trainrecon(f"{grid} --scheduler {cluster.scheduler_address}")
    trainrecon("report run run --out merged")
    statuses = pd.read_parquet("run/leaderboard.parquet").status.tolist()
    assert statuses == ["ok", "skipped", "ok", "ok", "ok"]
    assert len(pd.read_parquet("run/samples.parquet")) == 32


def audit():
    images, labels = Blobs().load()
    np.savez("train.npz", images=images[:4], labels=labels[:4])
    np.savez("control.npz", images=images[4:], labels=labels[4:])
    torch.manual_seed(0)
    model, inputs = network(), (torch.tensor(images[:4]) / 255 - 0.5) / 0.25
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.02)
    for _ in range(600):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), torch.tensor(labels[:4])).backward()
        optimizer.step()
    torch.save(model.state_dict(), "weights.pt")
    trainrecon(
        "audit weights.pt --input-shape 1x12x12 --out audit --mean 0.5 --std 0.25 --candidates 8 "
        "--model {plugin}:network --train-data train.npz --control-data control.npz"
    )


if __name__ == "__main__":
    audit()
    python_api()
    runs()
