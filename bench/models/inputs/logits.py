"""Which of a network's outputs holds its logits, found by running it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import InputError, unknown

SQUASHES = {"softmax": lambda z: z.softmax(1), "sigmoid": torch.sigmoid}


@dataclass(frozen=True)
class Logits:
    """Where a network's logits are."""

    output: str = ""  # the name of one among several
    layer: str | None = None  # gives the logits, if the network squashes them afterwards
    squash: str | None = None  # softmax or sigmoid


def named_outputs(output: Any, place: str = "") -> dict[str, Tensor]:
    """Flatten what a network returns into tensors by name. A tuple's parts are numbered."""
    if isinstance(output, Tensor):
        return {place: output}
    if isinstance(output, Mapping):
        parts = dict(output)
    elif isinstance(output, tuple | list):
        parts = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    elif is_dataclass(output):
        parts = {each.name: getattr(output, each.name) for each in fields(output)}
    else:
        parts = {"logits": output.logits} if hasattr(output, "logits") else {}
    return {
        name: tensor
        for key, part in parts.items()
        for name, tensor in named_outputs(part, f"{place}.{key}".lstrip(".")).items()
    }


def _same(first: Tensor, second: Tensor) -> bool:
    return first.numel() == second.numel() and torch.allclose(first.flatten(), second.flatten())


def _layers_behind(output: Tensor, written: dict[str, Tensor]) -> list[str]:
    """List the layers that the output depends on, in the order they ran."""
    if not output.requires_grad or not written:
        return []
    slopes = torch.autograd.grad(
        output.sum(), list(written.values()), retain_graph=True, allow_unused=True
    )
    return [name for name, slope in zip(written, slopes, strict=True) if slope is not None]


def _choose(outputs: dict[str, Tensor], written: dict[str, Tensor]) -> str:
    """Name the output that holds the logits, and neither features nor probabilities.

    Features are known by a later layer that reads them.
    """
    sources = {name: _layers_behind(output, written) for name, output in outputs.items()}
    read = {layer for layers in sources.values() for layer in layers[:-1]}
    ends = {
        name: layers[-1] for name, layers in sources.items() if layers and layers[-1] not in read
    }
    if len(set(ends.values())) != 1:
        listed = ", ".join(f"{name} {tuple(each.shape[1:])}" for name, each in outputs.items())
        raise InputError(f"the model has several outputs ({listed}); choose the logits: --output")
    return max(ends, key=lambda name: _same(outputs[name], written[ends[name]]))


@torch.enable_grad()
def find_logits(network: nn.Module, run: Any, x: Tensor, chosen: str | None) -> Logits:
    """Call the network through `run(x)`, and find its logits. The user may have `chosen`."""
    written: dict[str, Tensor] = {}

    def keep(name: str, output: Tensor) -> Tensor:
        written.pop(name, None)
        written[name] = output if output.requires_grad else output.detach().requires_grad_()
        return written[name].clone()

    with contextlib.ExitStack() as hooks:
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(lambda m, i, o, n=name: keep(n, o)))
        outputs = {n: t for n, t in named_outputs(run(x)).items() if t.is_floating_point()}
    if chosen is not None and chosen not in outputs:
        raise InputError(f"--output: {unknown('output', chosen, filter(None, outputs))}")
    if not outputs:
        raise InputError("none of the model's outputs is a tensor of logits")
    if chosen is None and "logits" in outputs:
        chosen = "logits"
    elif chosen is None:
        chosen = _choose(outputs, written) if len(outputs) > 1 else next(iter(outputs))
    for layer, value in list(written.items())[::-1]:
        for name, squash in SQUASHES.items():
            if value.ndim == 2 and _same(squash(value), outputs[chosen]):
                return Logits(chosen, layer, name)
    return Logits(chosen)
