"""The audit of models trained outside trainrecon, and of how well it ranks its candidates."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bench
from tests.benchmarks.conftest import DATASET, victim
from tests.conftest import run_command


def audit(folder, state, split, mean):
    """The audit's scores, from the command line."""
    members = split.members().inputs
    torch.save(state, folder / "weights.pt")
    np.savez(folder / "train.npz", images=members)
    np.savez(folder / "control.npz", images=split.controls().inputs)
    flags = ["--input-shape", "x".join(map(str, members.shape[1:])), "--mean", mean, "--out", "out"]
    data = ["--train-data", "train.npz", "--control-data", "control.npz"]
    run_command("audit", "weights.pt", *flags, *data, cwd=folder, check=True)
    return pd.read_parquet(folder / "out/scores.parquet")


def plain_loop(images, labels, steps, batch, adam):
    torch.manual_seed(0)
    inputs = images.flatten(1) - 0.5
    first = nn.Linear(inputs.shape[1], 512)
    model = nn.Sequential(first, nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 2))
    optimizer = (
        torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-3)
        if adam
        else torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=1e-3)
    )
    for _ in range(steps):
        rows = torch.randperm(len(inputs))[:batch]
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("steps", [1000, 6000])
@pytest.mark.parametrize("recipe", ["full batch", "batches of 10", "adam"])
def test_everyday_training(once, figures, tmp_path, recipe, steps):
    split = bench.train(DATASET, {"name": "mlp", "width": 1, "max_steps": 1}, 50)._split
    images, labels = torch.tensor(split.members().inputs), torch.tensor(split.members().labels)
    state = plain_loop(images, labels, steps, 10 if "10" in recipe else 50, recipe == "adam")
    figures["seconds"], scores = once(audit, tmp_path, state, split, 0.5)
    figures.update(recovered=scores.recovered.sum().item(), exact=scores.near_exact.sum().item())


def test_the_first_candidates_are_training_images(once, figures, tmp_path):
    trial = victim("mlp", 100)
    center, network = trial.victim.model
    np.save(tmp_path / "mean.npy", center.mean.numpy())
    arguments = (tmp_path, network.state_dict(), trial._split, "mean.npy")
    figures["seconds"], scores = once(audit, *arguments)
    figures["recovered"] = scores.recovered.sum().item()
    figures["of the first 20"] = (scores.recovered & (scores.candidate < 20)).sum().item()
