from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from bench.models.loading import load_model
from bench.models.spec import ModelSpec
from tests.conftest import digits

SHAPE = ["--input-shape", "1x28x28"]
QUICK = ["--attack", '{name = "kkt", effort = "quick"}', "--candidates", 24]


def network(outputs=2, inputs=784, hidden=40):
    """Its names sort in another order than its layers run."""
    torch.manual_seed(0)
    layers = {"flat": nn.Flatten(), "input": nn.Linear(inputs, hidden), "a": nn.ReLU()}
    layers |= {
        "hidden": nn.Linear(hidden, 30),
        "b": nn.ReLU(),
        "classifier": nn.Linear(30, outputs),
    }
    return nn.Sequential(OrderedDict(layers))


def loaded(weights, shape="1x28x28", **options):
    return load_model(ModelSpec(weights, shape, **options))


def fitted(model, images, labels, steps=600, rate=0.05, decay=1e-2):
    """Trained in a plain loop, on bytes scaled to [0, 1] and less 0.13."""
    x, labels = torch.tensor(images / 255).float() - 0.13, torch.as_tensor(labels).long()
    optimizer = torch.optim.SGD(model.parameters(), rate, 0.9, weight_decay=decay)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return model.eval()


def write_folder(folder, images, mode=None, suffix=".png", classes=2, **options):
    for index, image in enumerate(images):
        (folder / f"class{index % classes}").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image).convert(mode) if mode else Image.fromarray(image)
        picture.save(folder / f"class{index % classes}/{index}{suffix}", **options)


@pytest.fixture(scope="session")
def leaky():
    return fitted(network(10), digits()[0][:8], range(8))


@pytest.fixture
def files(tmp_path, leaky):
    """Saves a model that gives away eight digits, and those digits. Gives the usual flags."""
    images, labels = digits()
    torch.save(leaky.state_dict(), tmp_path / "w.pt")
    np.savez(tmp_path / "train.npz", images=images[:8], labels=labels[:8])
    np.savez(tmp_path / "control.npz", images=images[100:300], labels=labels[100:300])
    return ["audit", "w.pt", *SHAPE, "--mean", 0.13, "--out", "out"]
