"""Makes exposure.csv: what `audit --attack none` finds in the victims of the grid `exposure`.

    python -m results.experiments.exposure exposure.csv --cifar cifar10.npz --photos groceries

`--photos` holds the class folders `train` and `unseen`. Trained victims are kept in `--cache`.
"""

import argparse
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import bench
from bench.datasets.builtin import Npz
from bench.datasets.files import read_files
from bench.datasets.split import Samples, load_pool
from bench.pipeline import steps
from bench.planning.grid import builtin_grids
from victims.architectures import Finetune
from victims.model import build_base_model, build_model

CLASSES = 10
FIGURES = ["verdict", "exposure_files", "exposure_controls", "accuracy", "exposure_rate"]
FIGURES += ["exposure_auc", "loss_exposure_rate", "loss_auc", "source_auc"]


def recipe(name):
    entries = tomllib.loads(builtin_grids()["exposure"].read_text())["victims"]
    entry = next(each for each in entries if each["label"] == name)
    return Finetune(**{k: v for k, v in entry.items() if k not in ("name", "label", "only")})


def photographs(folder, side):
    files = read_files(folder / "train", (3, side, side))
    labels = np.unique(files.classes, return_inverse=True)[1]
    members = Samples(files.raw[:], labels, np.arange(len(labels)))
    return members, {"train_data": folder / "train", "control_data": folder / "unseen"}


def cifar(file, side, n, seed, folder):
    split = load_pool(Npz(path=str(file)), side).split(n, seed)
    members, controls = split.members(), split.pool.take(split.control_indices[: max(700, n // 3)])
    paths = {"train_data": folder / "train.npz", "control_data": folder / "control.npz"}
    for path, part in zip(paths.values(), (members, controls), strict=True):
        np.savez(path, images=part.stored, labels=part.labels)
    return members, paths


def trained(victim, members, seed, file):
    if not file.exists():
        torch.save(steps.train(victim, members, CLASSES, seed, "cpu").model.state_dict(), file)
    model = build_model(victim, members.stored.shape[1:], CLASSES, victim.scale)
    model.load_state_dict(torch.load(file))
    return model, build_base_model(victim, model, CLASSES)


def measure(name, seed, args, folder):
    victim = recipe(name)
    if name == "tutorial":
        (members, paths), augment = photographs(args.photos, victim.size), ["crop", "flip"]
    else:
        (members, paths), augment = cifar(args.cifar, victim.size, args.n, seed, folder), ["none"]
    file = args.cache / f"{name}-{len(members.labels)}-{seed}.pt"
    model, base = trained(victim, members, seed, file)
    options = {"base": base, "attacks": ["none"], "augment": () if args.untold else augment}
    began, spent = time.perf_counter(), time.process_time()
    result = bench.audit_model(model, members.stored.shape[1:], args.out, **paths, **options)
    row = {"victim": name, "seed": seed, "told": not args.untold}
    row |= {key: result.summary[key] for key in FIGURES}
    times = {"seconds": time.perf_counter() - began, "core_seconds": time.process_time() - spent}
    return row | times | {"threads": torch.get_num_threads()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--cifar", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("results/exposure-victims"))
    parser.add_argument("--out", type=Path, help="a folder for the last audit's report")
    parser.add_argument("--victim", choices=["vit", "lora", "tutorial"], action="append")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--n", type=int, default=300, help="for vit and lora")
    parser.add_argument("--untold", action="store_true", help="give no --augment")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    for name in args.victim or ["vit", "lora", "tutorial"]:
        for seed in args.seed or [0, 1, 2]:
            with tempfile.TemporaryDirectory() as folder:
                table = pd.DataFrame([measure(name, seed, args, Path(folder))]).round(3)
            table.to_csv(args.table, mode="a", header=not args.table.exists(), index=False)


if __name__ == "__main__":
    main()
