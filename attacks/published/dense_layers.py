"""Haim et al.'s loss, plainly and by a faster way that gives the same gradient."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


class _Product(torch.autograd.Function):
    """x · weightᵀ. With few rows in x, keeping both layouts of the weight halves the time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, transposed: Tensor) -> Tensor:
        ctx.layouts = transposed, weight
        return (weight @ x.T.contiguous()).T.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Product.apply(gradient, *ctx.layouts), None, None


def freeze(model: nn.Module) -> None:
    """Ready a model for `dense_misfit`: its weights become constants."""
    for layer in model.requires_grad_(False).modules():
        if type(layer) is nn.Linear:
            layouts = layer.weight, layer.weight.T.contiguous()
            bias = 0 if layer.bias is None else layer.bias
            layer.forward = lambda x, w=layouts, b=bias: _Product.apply(x, *w) + b  # type: ignore


@contextlib.contextmanager
def dense_calls(model: nn.Module) -> Iterator[list[tuple[nn.Linear, Tensor, Tensor]]]:
    """Inside, each dense layer that runs is noted, with the h that it read and the z it gave."""
    calls: list[tuple[nn.Linear, Tensor, Tensor]] = []

    def note(layer: nn.Linear, inputs: tuple[Tensor, ...], z: Tensor) -> Tensor:
        calls.append((layer, inputs[0], z))
        return z.clone()  # an in-place ReLU may follow

    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(note))
        yield calls


def layer_misfit(layer: nn.Linear, delta: Tensor, h: Tensor, z: Tensor) -> Tensor:
    """For a layer that turns h into z: ‖W − Σ δ hᵀ‖² − ‖W‖² = ΣΣ (δ·δ′)(h·h′) − 2 Σ δ·z."""
    return (delta @ delta.T * (h @ h.T + (layer.bias is not None))).sum() - 2 * (delta * z).sum()
