"""Makes tuned.csv: what `auto` rebuilds from fine-tuned ResNets, by victim and seed.

    python -m results.experiments.fine_tuned tuned.csv --cifar cifar10.npz --photos groceries

`--photos` holds the class folders `train` and `unseen`, which are pooled and split again.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bench
from bench.datasets.files import read_files
from bench.machine import keep_freed_memory

SMALL = {"name": "finetune"}
FROZEN = SMALL | {"batch_norm": "frozen"}
LARGE = SMALL | {"architecture": "resnet18.tv_in1k", "size": 224, "epochs": 15, "batch_size": 8}
CASES = {  # the side of the photographs, or None for CIFAR-10; the victim; and n
    "sgd-16": (224, LARGE, 16),
    "sgd-32": (224, LARGE, 32),
    "adamw-16": (224, LARGE | {"optimizer": "adamw"}, 16),
    "flips-12": (224, LARGE | {"augment": ["flip"]}, 12),
    "crops-8": (224, LARGE | {"augment": ["crop"]}, 8),
    "a1-16": (224, LARGE | {"architecture": "resnet18.a1_in1k"}, 16),
    "resnet50-8": (224, LARGE | {"architecture": "hf:microsoft/resnet-50"}, 8),
    "cifar-100": (None, SMALL | {"architecture": "resnet18.tv_in1k"}, 100),
    "cifar-crops-10": (None, SMALL | {"architecture": "resnet18.tv_in1k", "augment": ["crop"]}, 10),
    "cifar-a1-100": (None, SMALL, 100),
    "cifar-10": (None, SMALL, 10),
    "cifar-frozen-10": (None, FROZEN, 10),
    "cifar-frozen-30": (None, FROZEN, 30),
    "cifar-adamw-10": (None, FROZEN | {"optimizer": "adamw"}, 10),
    "cifar-resnet50-10": (None, FROZEN | {"architecture": "resnet50.a1_in1k"}, 10),
    "small-10": (64, FROZEN, 10),
}
FIGURES = ["identified", "recovered", "near_exact", "false_identified", "false_recovered"]
FIGURES += ["ssim_mean"]


def pooled(photos, side, classes, file):
    """Each class needs a training image, so only the first n are kept."""
    parts = [read_files(photos / name, (3, side, side)) for name in ("train", "unseen")]
    labels = np.unique(np.concatenate([each.classes for each in parts]), return_inverse=True)[1]
    images = np.concatenate([each.raw[:] for each in parts])
    np.savez(file, images=images[labels < classes], labels=labels[labels < classes])
    return file


def measure(name, seed, args, folder):
    side, victim, n = CASES[name]
    file = pooled(args.photos, side, n, folder / "photos.npz") if side else args.cifar
    trial = bench.train({"path": str(file), "negative": []}, victim, n, seed)
    spent = time.process_time()
    result = bench.attack(trial, "auto")
    spent = time.process_time() - spent
    scores = bench.score(trial, result, exposure=False)
    if args.pictures:
        args.pictures.mkdir(parents=True, exist_ok=True)
        scores.picture.save(args.pictures / f"{name}-{seed}.png")
    row = {"case": name, "seed": seed, "n": n, "images_found": result.diagnostics.get("images", 0)}
    return row | {key: scores.summary[key] for key in FIGURES} | {"core_seconds": round(spent)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--cifar", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--pictures", type=Path, help="a folder for each row's pictures")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--seed", type=int, action="append")
    args = parser.parse_args()
    keep_freed_memory()
    for name in args.case or CASES:
        for seed in args.seed or [0, 1, 2]:
            with tempfile.TemporaryDirectory() as folder:
                table = pd.DataFrame([measure(name, seed, args, Path(folder))]).round(3)
            table.to_csv(args.table, mode="a", header=not args.table.exists(), index=False)


if __name__ == "__main__":
    main()
