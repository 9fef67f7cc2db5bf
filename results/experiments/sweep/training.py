"""Training a draw in plain PyTorch, and saving the files that its owner would have."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import lr_scheduler

from results.experiments.sweep.draws import Draw, Training
from results.experiments.sweep.images import split
from results.experiments.sweep.networks import build

FACTORY = """\
from results.experiments.sweep.draws import Network
from results.experiments.sweep.networks import build


def network():
    return build({spec!r})
"""


def _optimizer(model: nn.Module, training: Training) -> torch.optim.Optimizer:
    options = {"lr": training.learning_rate, "weight_decay": training.weight_decay}
    if training.optimizer == "SGD":
        options["momentum"] = training.momentum
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return getattr(torch.optim, training.optimizer)(trained, **options)


def _schedule(optimizer: torch.optim.Optimizer, training: Training) -> lr_scheduler.LRScheduler:
    if training.schedule == "cosine":
        return lr_scheduler.CosineAnnealingLR(optimizer, training.epochs)
    factor = 0.1 if training.schedule == "step" else 1.0
    return lr_scheduler.StepLR(optimizer, max(1, training.epochs // 2), factor)


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return F.binary_cross_entropy_with_logits(logits[:, 0], labels.float())
    return F.cross_entropy(logits, labels)


def trained(draw: Draw, inputs: Tensor, labels: Tensor) -> nn.Module:
    """The model after training. If its loss blows up, it starts again at a tenth of the rate."""
    torch.manual_seed(draw.seed)
    model: Any = build(draw.network).to(inputs.device).train(draw.network.tuned == "all")
    if draw.network.tuned == "head":
        model.requires_grad_(False).get_classifier().requires_grad_()
    optimizer = _optimizer(model, draw.training)
    schedule, losses = _schedule(optimizer, draw.training), []
    for _ in range(draw.training.epochs):
        for rows in torch.randperm(len(inputs)).split(draw.training.batch_size):
            if len(rows) > 1:  # batch normalisation refuses a lone image
                optimizer.zero_grad()
                loss = _loss(model(inputs[rows]), labels[rows])
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
        schedule.step()
    if torch.stack(losses[-3:]).mean() < 2 * losses[0]:
        return model.eval()
    gentler = replace(draw.training, learning_rate=draw.training.learning_rate / 10)
    return trained(replace(draw, training=gentler), inputs, labels)


def _scaling(kind: str, controls: np.ndarray) -> tuple[list[float], list[float]]:
    """The mean and the deviation of each channel. Standard ones come from public images."""
    channels = controls.shape[3]
    if kind == "standard":
        pixels = controls.reshape(-1, channels) / 255
        return pixels.mean(0).round(3).tolist(), pixels.std(0).round(3).tolist()
    mean, deviation = (0.5, 0.5) if kind == "half" else (0.0, 1.0)
    return [mean] * channels, [deviation] * channels


def write_victim(
    draw: Draw, folder: Path, photographs: Sequence[Path] = (), device: str = "cpu"
) -> dict[str, Any]:
    """Train the draw, unless the folder holds it already. Returns the options that describe it."""
    if not (folder / "options.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        members, controls = split(draw.data, draw.seed, photographs)
        np.savez(folder / "train.npz", **vars(members))
        np.savez(folder / "unseen.npz", **vars(controls))
        mean, std = _scaling(draw.data.scaling, controls.images)
        scaled = (members.images / 255 - mean) / std
        inputs = torch.tensor(scaled, dtype=torch.float32, device=device).movedim(3, 1).contiguous()
        model = trained(draw, inputs, torch.tensor(members.labels, device=device))
        saved = model.to("cpu", getattr(torch, draw.training.precision))
        torch.save(saved.state_dict(), folder / "model.pt")
        if not draw.network.base:
            torch.manual_seed(draw.seed)
            torch.save(build(draw.network).state_dict(), folder / "initial.pt")
        (folder / "network.py").write_text(FACTORY.format(spec=draw.network))
        (folder / "options.json").write_text(json.dumps({"mean": mean, "std": std}))
    options = json.loads((folder / "options.json").read_text())
    if draw.network.base:
        options["base"] = f"timm:{draw.network.base}"
    return options | {
        "model": f"{folder / 'network.py'}:network",
        "input_shape": "x".join(map(str, draw.data.shape)),
        "train_data": str(folder / "train.npz"),
        "control_data": str(folder / "unseen.npz"),
    }
