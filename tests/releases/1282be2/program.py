"""A program that follows the docs of release 1282be2, with the names and flags that they added.

It works in the current folder. Run by that release, it made the folders `run` and `audit` here.
The stored run leaves out its report, which `trainrecon report` makes again.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

import torch
from PIL import Image
from plugin import BLOCKS, Rows, network

import bench

PIXELS = BLOCKS.repeat(3, 1).repeat(3, 2)
FACTS = """format verdict headline found reasons advice assumptions date command model weights_sha256
fine_tuned start_rewound versions agreed attacks files distinct_files unread controls near_copies
train_data_sha256 control_data_sha256 task accuracy control_accuracy recovered near_exact identified
decoys false_recovered false_identified exposed exposure_rate exposure_interval exposure_auc
exposure_method exposure_files exposure_controls tolerate loss_exposed loss_exposure_rate loss_auc
exposure_curve loss_exposure_curve exposure_by_class epsilon_at_least source_auc"""


def trainrecon(line, status=0):
    sys.argv = ["trainrecon", *line.split()]
    try:
        runpy.run_module("bench", run_name="__main__")
    except SystemExit as ended:
        assert (ended.code or 0) == status, line


def write_files():
    for name in ("plugin.py", "grid.toml", "checkpoint.toml"):
        shutil.copy(Path(__file__).with_name(name), name)
    for number, pixels in enumerate(PIXELS):
        folder = Path("train" if number < 4 else "unseen", f"class{number % 2}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def train_model():
    torch.manual_seed(0)
    model = network()
    torch.save(model.state_dict(), "start.pt")
    inputs, labels = (torch.tensor(PIXELS[:4]) / 255 - 0.5) / 0.25, torch.arange(4) % 2
    optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), "weights.pt")
    return model


def runs():
    trainrecon("run --grid grid.toml --plugin plugin.py --out run --threads 1")
    trainrecon("run --grid standard-1-tuning --track paper --attack mean-image --dry-run")
    trainrecon("run --grid checkpoint.toml --out own --threads 1")
    for folder, rows in (("run", 4), ("own", 1)):
        results = bench.load(folder, plugins=["plugin.py"])
        assert results.leaderboard.status.tolist() == rows * ["ok"]
        cell = results.cell(attack="prior-only")
        assert cell.target.max_candidates == 8 and cell.target.input_shape == (1, 12, 12)
        assert torch.equal(cell.reconstruction.candidates, cell.candidates)
        scores = bench.score(cell, cell.reconstruction)
        assert abs(scores.summary["ssim_mean"] - cell.row["ssim_mean"]) < 1e-6
        scores = bench.score(cell, bench.attack(cell, Rows(contrast=0.3)), exposure=False)
        assert len(scores.samples) == 8 and scores.picture.width


def audits(model):
    trainrecon(
        "audit weights.pt --model plugin.py:network --input-shape 1x12x12 --mean 0.5 --std 0.25 "
        "--initial start.pt --train-data train --control-data unseen --out audit --candidates 8 "
        "--augment flip --augment plugin.py:unchanged --tolerate 0.1 --fail-on leaks",
        status=3,
    )
    assert set(FACTS.split()) <= json.loads(Path("audit/audit.json").read_text()).keys()
    result = bench.audit_model(
        model,
        input_shape=(1, 12, 12),
        out="live",
        mean=0.5,
        std=0.25,
        train_data="train",
        control_data="unseen",
        augment=["none"],
        tolerate=0.1,
        attacks=["none"],
    )
    assert result.verdict == result.summary["verdict"] and len(result.files) == 4
    trainrecon("report audit live --out comparison")
    assert Path("comparison/report.html").is_file()


if __name__ == "__main__":
    write_files()
    trained = train_model()
    runs()
    audits(trained)
