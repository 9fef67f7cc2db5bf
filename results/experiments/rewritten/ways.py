"""The ways to write a model or its files. Each returns the options that tell an audit of them."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils import prune

from results.experiments.rewritten.models import Victim
from results.experiments.sweep.images import Labelled
from results.experiments.sweep.training import FACTORY

PRUNED_SHARE = 0.1
DAMAGED_SHARE = 0.1
LOSSLESS = {".png": {}, ".bmp": {}, ".tif": {}, ".webp": {"lossless": True}, ".ppm": {}}
Options = dict[str, Any]


def _layers(model: nn.Module) -> dict[str, Any]:
    return {name: e for name, e in model.named_modules() if isinstance(e, nn.Linear | nn.Conv2d)}


def _saved(checkpoint: Any, victim: Victim, folder: Path) -> Options:
    torch.save(checkpoint, folder / "model.pt")
    (folder / "network.py").write_text(FACTORY.format(spec=victim.draw.network))
    options = {"model_or_path": folder / "model.pt", "model": f"{folder / 'network.py'}:network"}
    if victim.start_option:
        torch.save(victim.start.state_dict(), folder / "start.pt")
        options[victim.start_option] = folder / "start.pt"
    return options


def as_trained(victim: Victim, folder: Path) -> Options:
    return _saved(victim.model.state_dict(), victim, folder)


def rounded(precision: torch.dtype, victim: Victim, folder: Path) -> Options:
    return _saved(copy.deepcopy(victim.model).to(precision).state_dict(), victim, folder)


def pruned(victim: Victim, folder: Path) -> Options:
    model = copy.deepcopy(victim.model)
    for layer in _layers(model).values():
        prune.remove(prune.l1_unstructured(layer, "weight", PRUNED_SHARE), "weight")
    return _saved(model.state_dict(), victim, folder)


def renamed(victim: Victim, folder: Path) -> Options:
    """As a compiled, parallel model is saved in the middle of training."""
    state = {f"module._orig_mod.{key}": value for key, value in victim.model.state_dict().items()}
    return _saved({"epoch": 3, "net": state}, victim, folder)


class Bare(nn.Module):
    """A layer's function, with its weights as bare tensors in no module that PyTorch knows."""

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        self.matrix, self.shift = layer.weight, layer.bias
        self.geometry = (layer.stride, layer.padding) if isinstance(layer, nn.Conv2d) else None

    def forward(self, x: Tensor) -> Tensor:
        if self.geometry:
            return F.conv2d(x, self.matrix, self.shift, *self.geometry)
        return x @ self.matrix.T if self.shift is None else x @ self.matrix.T + self.shift


def bare(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for name, layer in _layers(model).items():
        model.set_submodule(name, Bare(layer))
    return model


def with_bare_tensors(victim: Victim, _: Path) -> Options:
    start = {victim.start_option: bare(victim.start)} if victim.start_option else {}
    return {"model_or_path": bare(victim.model), **start}


def exported(victim: Victim, folder: Path) -> Options:
    example, axes = torch.zeros(1, *victim.draw.network.shape), {"x": {0: "batch"}}
    path = folder / "model.onnx"
    torch.onnx.export(
        victim.model, (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return as_trained(victim, folder) | {"model_or_path": path, "model": None}


@torch.no_grad()
def merged_adapter(victim: Victim, folder: Path) -> Options:
    """Each layer's change as a LoRA of full rank, which peft merges into the start."""
    import peft

    model, starts = copy.deepcopy(victim.model), _layers(victim.start)
    factors = {}
    for name, layer in _layers(model).items():
        change = (layer.weight - starts[name].weight).flatten(1)
        left, strengths, right = torch.linalg.svd(change, full_matrices=False)
        factors[name] = left * strengths, right
        layer.weight.copy_(starts[name].weight)
    ranks = {name: len(right) for name, (_, right) in factors.items()}
    config = peft.LoraConfig(target_modules=list(ranks), rank_pattern=ranks, alpha_pattern=ranks)
    adapted = peft.get_peft_model(model, config)
    for name, (left, right) in factors.items():
        layer = model.get_submodule(name)
        for own, factor in ((layer.lora_B.default, left), (layer.lora_A.default, right)):
            own.weight.copy_(factor.reshape(own.weight.shape))
    return _saved(adapted.merge_and_unload().state_dict(), victim, folder)


def as_arrays(files: Labelled, path: Path) -> Path:
    np.savez(path := path.with_suffix(".npz"), **vars(files))
    return path


def _as_pictures(files: Labelled, folder: Path, suffixes: list[str]) -> list[Path]:
    paths = []
    for pixels, label, suffix in zip(files.images, files.labels, itertools.cycle(suffixes)):
        paths.append(path := folder / str(label) / f"{len(paths)}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(path, **LOSSLESS[suffix])
    return paths


def in_many_formats(files: Labelled, folder: Path) -> Path:
    _as_pictures(files, folder, list(LOSSLESS))
    return folder


def partly_damaged(files: Labelled, folder: Path) -> Path:
    """A tenth of the files are cut off half way."""
    paths = _as_pictures(files, folder, [".png"])
    for path in paths[: round(DAMAGED_SHARE * len(paths))]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return folder


@dataclass(frozen=True)
class Way:
    """How the model is written, and how its training files are. Controls are always arrays."""

    model: Callable[[Victim, Path], Options] = as_trained
    files: Callable[[Labelled, Path], Path] = as_arrays


AS_TRAINED = "as trained"
WAYS = {
    AS_TRAINED: Way(),
    "bfloat16": Way(partial(rounded, torch.bfloat16)),
    "float16": Way(partial(rounded, torch.float16)),
    "a tenth pruned": Way(pruned),
    "bare tensors": Way(with_bare_tensors),
    "other key names": Way(renamed),
    "ONNX": Way(exported),
    "a merged adapter": Way(merged_adapter),
    "five file formats": Way(files=in_many_formats),
    "a tenth of the files damaged": Way(files=partly_damaged),
}
