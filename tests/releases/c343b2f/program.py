"""A program that follows the docs of release c343b2f, with the names and flags that they added.

It works in the current folder. That release made the folders `run` and `audit` here.
"""

import copy
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from plugin import Unmixed, network

import attacks
import bench

PLUGIN, GRID = Path(__file__).with_name("plugin.py"), Path(__file__).with_name("grid.toml")
BLOCKS = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
FACTS = """format verdict reasons assumptions weights_sha256 versions attacks files unread controls
near_copies accuracy recovered false_recovered exposed exposure_rate exposure_interval exposure_auc"""


def trainrecon(line, status=0):
    sys.argv = ["trainrecon", *(word.format(plugin=PLUGIN) for word in line.split())]
    try:
        runpy.run_module("bench", run_name="__main__")
    except SystemExit as ended:
        assert (ended.code or 0) == status, line


def write_pictures(folder, numbers):
    for number in numbers:
        (home := Path(folder, f"class{number % 2}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(BLOCKS[number].repeat(6, 0).repeat(6, 1)).save(home / f"{number}.png")


def python_api():
    photos = {"path": "photos", "size": 12, "transform": "crop"}
    trial = bench.train(photos, {"name": "mlp", "width": 16, "stop_loss": 0.01}, n=4, seed=1)
    for attack in ("prior-only", Unmixed()):
        assert len(bench.attack(trial, attack).candidates)
    for name in ("rewind", "feature-maps"):
        try:
            bench.attack(trial, name)
        except attacks.NotApplicable:
            continue
        raise AssertionError("no NotApplicable")
    for name in ("mlp-everyday", "convnet"):
        trial = bench.train(photos, {"name": name, "epochs": 1, "optimizer": "adam"}, n=4)
        assert len(bench.attack(trial, "mean-image").candidates)


def runs():
    shutil.copy(GRID, "grid.toml")
    grid = "run --grid grid.toml --plugin {plugin} --out run"
    tuned = '{{name="finetune",resize=64,tune="head",batch_norm="frozen"}}'
    trainrecon(f"{grid} --dry-run")
    trainrecon(f"run --grid smoke --victim {tuned} --attack auto --dry-run")
    trainrecon(f"{grid} --threads 1 --baseline prior-only")
    trainrecon("report run --baseline prior-only")
    results = bench.load("run")
    assert isinstance(results, bench.Results)
    assert results.leaderboard.status.tolist() == ["ok", "skipped", "skipped"] + 5 * ["ok"]
    cell = results.cell(dataset="photos", victim="tuned", n=4, seed=1, attack="rows[contrast=0.1]")
    assert cell.candidates.shape == (8, 1, 12, 12)
    assert cell.weights.keys() == cell.initial_weights.keys()


def audits():
    write_pictures("train", range(4))
    write_pictures("unseen", range(4, 24))
    torch.manual_seed(0)
    model = network()
    start, pixels = copy.deepcopy(model), BLOCKS[:4].repeat(3, 1).repeat(3, 2)
    inputs, labels = (torch.tensor(pixels) / 255 - 0.5) / 0.25, torch.arange(4) % 2
    optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    torch.save({"state_dict": start.state_dict(), "ema": model.state_dict()}, "weights.pt")
    torch.save(start.state_dict(), "start.pt")
    trainrecon(
        "audit weights.pt --key ema --model {plugin}:network --input-shape 1x12x12 --resize 12 "
        "--mean 0.5 --std 0.25 --base start.pt --initial start.pt --out audit --candidates 8 "
        "--train-data train --control-data unseen --transform {plugin}:shrunk --plugin {plugin} "
        "--attack auto --attack rows --time-limit 600 --fail-on leaks --fail-on inconclusive",
        status=3,
    )
    assert set(FACTS.split()) <= json.loads(Path("audit/audit.json").read_text()).keys()
    result = bench.audit_model(
        model,
        input_shape=(1, 12, 12),
        mean=0.5,
        std=0.25,
        initial="start.pt",
        train_data="train",
        control_data="unseen",
        transform="squash",
        candidates=8,
        time_limit=600,
    )
    assert result.verdict == result.summary["verdict"] and result.reasons
    assert len(result.candidates) == len(result.confidence) == 8
    assert {"file", "recovered", "exposure", "exposed"} <= set(result.files) and len(result.files) == 4


if __name__ == "__main__":
    write_pictures("photos", range(24))
    python_api()
    runs()
    audits()
