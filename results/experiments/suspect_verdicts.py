"""Makes a table of how often the verdict `suspect` is wrong, on networks of plain PyTorch.

    python -m results.experiments.suspect_verdicts suspect.csv cifar10.npz mnist.npz

Each model is audited with its files. `suspect` says whether it would get that verdict without them,
and `pictures` whether clearly more of its images came back than decoys explain.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

import bench
from bench.audit.checks.pictures.judging import SUSPECT_FROM
from victims.recipes.secure import SecureGenerator

# name: images, epochs, and what else differs from the everyday recipe
MODELS = {
    "untrained": (50, 0, ()),
    "dropout": (50, 40, ("dropout",)),
    "dropout, normal start": (50, 40, ("dropout", "normal")),
    "many images": (3000, 2, ()),
    "noisy steps": (200, 10, ("noise",)),
    "trained on static": (50, 30, ("static",)),
}


def trained(images, labels, epochs, habits, seed):
    x = torch.tensor(images).reshape(*images.shape[:3], -1).permute(0, 3, 1, 2) / 127.5 - 1
    x = 2 * torch.rand(x.shape) - 1 if "static" in habits else x
    drop = 0.3 * ("dropout" in habits)
    layers = [nn.Linear(x[0].numel(), 400), nn.Linear(400, 200), nn.Linear(200, 10)]
    for layer in layers if "normal" in habits else ():
        nn.init.kaiming_normal_(layer.weight)
    hidden = (each for layer in layers[:2] for each in (layer, nn.ReLU(), nn.Dropout(drop)))
    model = nn.Sequential(nn.Flatten(), *hidden, layers[2])
    noise = SecureGenerator.for_noise(seed, x, torch.tensor(labels))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4)
    for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(x)).split(10)):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), torch.tensor(labels).long()[batch]).backward()
        for parameter in model.parameters() if "noise" in habits else ():
            parameter.grad += noise.normal(parameter.shape, 0.02).to(parameter)
        optimizer.step()
    return model, x.shape[1:]


def measure(name, data, seed, folder):
    n, epochs, habits = MODELS[name]
    order = np.random.default_rng(seed).permutation(len(data["labels"]))
    np.savez(folder / "train.npz", images=data["images"][order[:n]])
    np.savez(folder / "control.npz", images=data["images"][order[-1000:]])
    torch.manual_seed(1000 + seed)
    model, shape = trained(
        data["images"][order[:n]], data["labels"][order[:n]], epochs, habits, seed
    )
    torch.save(model.state_dict(), folder / "weights.pt")
    paths = {"train_data": folder / "train.npz", "control_data": folder / "control.npz"}
    found = bench.audit_model(folder / "weights.pt", shape, mean=0.5, std=0.5, quiet=True, **paths)
    keys = [
        "files",
        "recovered",
        "identified",
        "false_recovered",
        "exposed",
        "confident",
        "verdict",
    ]
    row = {"model": name, "seed": seed} | {key: found.summary[key] for key in keys}
    suspect = found.summary["agreed"] >= SUSPECT_FROM
    return row | {"pictures": "pictures" in found.summary["found"], "suspect": suspect}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, action="append")
    parser.add_argument("--model", choices=MODELS, action="append")
    args = parser.parse_args()
    for seed in args.seed or [0, 1, 2]:
        for file in args.files:
            for name in args.model or MODELS:
                with tempfile.TemporaryDirectory() as folder:
                    row = measure(name, dict(np.load(file)), seed, Path(folder))
                table = pd.DataFrame([{"data": file.stem} | row])
                table.to_csv(args.table, mode="a", header=not args.table.exists(), index=False)


if __name__ == "__main__":
    main()
