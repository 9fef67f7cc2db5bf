"""A faster way to the norm of a residual, for a network whose parameters are all dense layers'.

A dense layer's gradient is a sum of outer products δ hᵀ, so its norm follows from the inner
products of the δ and of the h. The gradient itself is never formed.
"""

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
    """Make the model's weights constants, and lay them out for fast products. In place."""
    for layer in model.requires_grad_(False).modules():
        if type(layer) is nn.Linear:
            layouts = layer.weight, layer.weight.T.contiguous()
            bias = 0 if layer.bias is None else layer.bias
            layer.forward = lambda x, w=layouts, b=bias: _Product.apply(x, *w) + b  # type: ignore


@contextlib.contextmanager
def dense_calls(model: nn.Module) -> Iterator[list[tuple[nn.Linear, Tensor, Tensor]]]:
    """A context that lists each dense layer that runs, with its input h and its output z."""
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
    """‖W − Σ δ hᵀ‖² − ‖W‖² = ΣΣ (δ·δ′)(h·h′) − 2 Σ δ·z, with the bias as a column of W.

    The layer turns h (m, inputs) into z (m, outputs), and `delta` is (m, outputs).
    """
    return (delta @ delta.T * (h @ h.T + (layer.bias is not None))).sum() - 2 * (delta * z).sum()
