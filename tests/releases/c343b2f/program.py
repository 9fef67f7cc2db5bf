"""A program written against release c343b2f: every name and flag that it added. Never edit it.

It works in the current folder. Run by that release, it made the folders `run` and `audit` here.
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

import attacks
import bench
from attacks.auto import Auto
from attacks.baselines import PriorOnly
from attacks.feature_maps import FeatureMaps
from attacks.rewind import Rewind
from victims.architectures.everyday import Convnet, Finetune, MlpEveryday

PLUGIN, GRID = Path(__file__).with_name("plugin.py"), Path(__file__).with_name("grid.toml")
BLOCKS = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
FACTS = """format verdict reasons assumptions weights_sha256 versions attacks files unread controls
near_copies accuracy recovered false_recovered exposed exposure_rate exposure_interval exposure_auc
candidates confident decoys near_exact exposure_method loss_exposed loss_auc train_data_sha256
control_data_sha256 device seconds"""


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
    trial = bench.train(photos, {"name": "mlp", "width": 16, "stop_loss": 0.01}, 4, 1)
    assert trial.victim.base_model is None
    for attack in (Auto(effort="quick", steps=2), PriorOnly(), "unmixed"):
        assert len(bench.attack(trial, attack, plugins=[PLUGIN]).candidates)
    for attack in (Rewind(steps=2, blacken=False), FeatureMaps(steps=2)):
        try:
            bench.attack(trial, attack)
        except attacks.NotApplicable:
            continue
        raise AssertionError("no NotApplicable")
    for victim in (MlpEveryday(epochs=1), Convnet(epochs=1, optimizer="adam")):
        assert bench.train(photos, victim, 4).victim.steps == 1
    Finetune(architecture="resnet18.a1_in1k", resize=64, tune="head", batch_norm="frozen")


def runs():
    shutil.copy(GRID, "grid.toml")
    grid = "run --grid grid.toml --plugin {plugin} --out run"
    trainrecon(f"{grid} --dry-run")
    trainrecon(f"{grid} --threads 1 --baseline prior-only")
    trainrecon("report run --baseline prior-only")
    bench.run("grid.toml", out="run", plugins=[PLUGIN], threads=1, quiet=True, baseline="auto")
    results = bench.load("run")
    assert isinstance(results, bench.Results)
    assert results.leaderboard.status.tolist() == ["ok", "skipped", "skipped"] + 5 * ["ok"]
    cell = results.cell(dataset="photos", victim="tuned", n=4, seed=1, attack="rows[contrast=0.1]")
    assert cell.candidates.shape == (8, 1, 12, 12) and cell.row["candidates"] == 8
    assert cell.weights.keys() == cell.initial_weights.keys()


def audits():
    write_pictures("train", range(4))
    write_pictures("unseen", range(4, 24))
    torch.manual_seed(0)
    model = runpy.run_path(str(PLUGIN))["network"]()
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
        (1, 12, 12),
        None,
        mean=0.5,
        std=[0.25],
        resize=None,
        model=None,
        key=None,
        base=None,
        initial=start.state_dict(),
        train_data="train",
        control_data="unseen",
        transform="squash",
        attacks=[Auto(effort="quick"), "rows"],
        plugins=[PLUGIN],
        candidates=8,
        time_limit=600,
        device="cpu",
        threads=1,
        quiet=True,
    )
    assert result.verdict == result.summary["verdict"] and result.reasons
    assert len(result.candidates) == len(result.confidence) == 8
    assert {"file", "recovered", "exposure", "exposed"} <= set(result.files) and len(result.files) == 4


if __name__ == "__main__":
    write_pictures("photos", range(24))
    python_api()
    runs()
    audits()
