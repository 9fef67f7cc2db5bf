"""Small draws of the sweep, trained on enough files that a pass is within reach."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from results.experiments.sweep.draws import Draw, draw
from results.experiments.sweep.images import Labelled
from results.experiments.sweep.networks import build
from results.experiments.sweep.training import trained

FILES = 550  # what `needs.needed` gives for the default tolerance
PUBLIC_FILES = 550  # that a base is trained on
CONTROLS = 1000
VEHICLES = (0, 1, 8, 9)  # of CIFAR-10. So few files cannot teach all ten of its classes.
# A draw is passed over if it is larger than this, so that each audit takes seconds.
MOST_VALUES = 1100  # of an image
MOST_PARAMETERS = 120_000
MOST_CHANNELS = 16
MOST_STEPS = 2500
HEAD_SPEED = 10  # times the draw's learning rate, for a head that is tuned alone
KINDS = ("from scratch", "start given", "tuned", "head tuned")


@dataclass(frozen=True)
class Victim:
    """A trained model. `start` is its base or its initial weights, and `spare` it never saw."""

    draw: Draw
    kind: str
    model: nn.Module
    start: nn.Module
    files: Labelled
    spare: Labelled

    @property
    def start_option(self) -> str | None:
        """The option by which an audit is given the start, if it is."""
        return {"from scratch": None, "start given": "initial"}.get(self.kind, "base")

    def unseen(self, rng: np.random.Generator) -> tuple[Labelled, Labelled]:
        """Draw as many files as it was trained on, and controls. It saw none of either."""
        order = rng.permutation(len(self.spare.labels))
        return _take(self.spare, order[:FILES]), _take(self.spare, order[FILES:][:CONTROLS])


def _take(images: Labelled, rows: np.ndarray) -> Labelled:
    return Labelled(images.images[rows], images.labels[rows])


def small_draw(seed: int) -> Draw | None:
    """Return the seed's draw, with the classes of its data here, or None if it is too large."""
    drawn = draw(seed)
    network, training = drawn.network, drawn.training
    if network.base or max(network.channels, default=0) > MOST_CHANNELS:
        return None
    if np.prod(network.shape) > MOST_VALUES:
        return None
    if training.epochs * FILES / training.batch_size > MOST_STEPS:
        return None
    network = replace(network, outputs=2 if drawn.data.content == "photographs" else 10)
    if sum(each.numel() for each in build(network).parameters()) > MOST_PARAMETERS:
        return None
    return replace(drawn, network=network)


def _images(drawn: Draw, digits: Path, photographs: Path) -> Labelled:
    """Return MNIST's digits or CIFAR-10's vehicles and animals, shuffled, in the draw's shape."""
    channels, height, width = drawn.network.shape
    photographed = drawn.data.content == "photographs"
    with np.load(photographs if photographed else digits) as arrays:
        pixels, labels = arrays["images"], arrays["labels"].astype(int)
    if drawn.data.content == "dark-ink":
        pixels = 255 - pixels
    mode = "RGB" if channels == 3 else "L"
    resized = [Image.fromarray(each).resize((width, height)).convert(mode) for each in pixels]
    labels = np.isin(labels, VEHICLES).astype(int) if photographed else labels
    order = np.random.default_rng(drawn.seed).permutation(len(labels))
    return _take(Labelled(np.stack(list(map(np.atleast_3d, resized))), labels), order)


def _tensors(files: Labelled) -> tuple[Tensor, Tensor]:
    inputs = torch.tensor(files.images).movedim(3, 1).contiguous() / 127.5 - 1
    return inputs, torch.tensor(files.labels)


def _tuned(base: nn.Module, drawn: Draw, files: Labelled, head_only: bool) -> nn.Module:
    model, (inputs, labels) = copy.deepcopy(base).train(not head_only), _tensors(files)
    parameters = (model[-1] if head_only else model).parameters()
    training = drawn.training
    rate = training.learning_rate * (HEAD_SPEED if head_only else 1)
    optimizer = getattr(torch.optim, training.optimizer)(parameters, rate)
    for _ in range(training.epochs):
        for rows in torch.randperm(len(inputs)).split(training.batch_size):
            model.zero_grad()
            F.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    return model.eval()


def victim(drawn: Draw, kind: str, digits: Path, photographs: Path) -> Victim:
    """Train the draw. The last two KINDS tune a base, which is trained first."""
    images = _images(drawn, digits, photographs)
    parts = np.split(np.arange(len(images.labels)), [FILES, FILES + PUBLIC_FILES])
    files, public, spare = (_take(images, rows) for rows in parts)
    if kind in ("tuned", "head tuned"):
        start = trained(drawn, *_tensors(public))
        model = _tuned(start, drawn, files, head_only=kind == "head tuned")
    else:
        model = trained(drawn, *_tensors(files))
        torch.manual_seed(drawn.seed)
        start = build(drawn.network).eval()
    return Victim(drawn, kind, model, start, files, spare)
