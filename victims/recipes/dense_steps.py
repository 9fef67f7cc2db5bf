"""The dense ReLU layers at the end of a network, stepped by hand, which is faster than autograd."""

import torch
from torch import Tensor, nn


def split_dense_tail(network: nn.Module) -> tuple[nn.Module, list[nn.Linear]]:
    """Return all that comes before the trainable Linear-ReLU-…-Linear chain, and that chain."""
    layers = list(network) if type(network) is nn.Sequential else [network]
    tail: list[nn.Linear] = []
    start = len(layers)
    for index in range(len(layers) - 1, -1, -2):
        layer = layers[index]
        joined = not tail or type(layers[index + 1]) is nn.ReLU
        if not (type(layer) is nn.Linear and joined and layer.weight.requires_grad):
            break
        tail.insert(0, layer)
        start = index
    return nn.Sequential(*layers[:start]), tail


class SteppedLayer:
    """A dense layer stepped in place."""

    def __init__(self, linear: nn.Linear) -> None:
        self.weight = linear.weight.data
        self.bias = None if linear.bias is None else linear.bias.data

    def forward(self, inputs: Tensor) -> Tensor:
        self.inputs = inputs
        return nn.functional.linear(inputs, self.weight, self.bias)

    def step(self, delta: Tensor, keep: Tensor | None) -> None:
        """Take one step of descent.

        `delta` (n, out) is the step size times d loss / d output, and `keep` is 1 − step·decay.
        """
        if keep is not None:
            self.weight.mul_(keep)
        self.weight.addmm_(delta.T, self.inputs, alpha=-1)
        if self.bias is not None:
            if keep is not None:
                self.bias.mul_(keep)
            self.bias.sub_(delta.sum(0))

    def gram(self) -> Tensor:
        """Return the products (n, n) of the last inputs. A bias is one more input, always 1."""
        products = self.inputs @ self.inputs.T
        return products if self.bias is None else products + 1

    def store(self) -> None:
        """Bring the layer's parameters up to date."""


class GramLayer(SteppedLayer):
    """Takes the same steps for fixed inputs X, at a cost that does not depend on their dimension.

    The layer's change lies in the span of X, so its outputs are tracked through the n×n Gram
    matrix: z ← z − (X Xᵀ) δ.
    """

    def __init__(self, linear: nn.Linear, inputs: Tensor) -> None:
        super().__init__(linear)
        self.outputs = super().forward(inputs)
        self.products = super().gram()
        self.pending = torch.zeros_like(self.outputs)
        self.kept = inputs.new_ones(())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.outputs

    def step(self, delta: Tensor, keep: Tensor | None) -> None:
        if keep is not None:
            for tensor in (self.outputs, self.pending, self.kept):
                tensor.mul_(keep)
        self.outputs.addmm_(self.products, delta, alpha=-1)
        self.pending.add_(delta)

    def gram(self) -> Tensor:
        return self.products

    def store(self) -> None:
        super().step(self.pending, self.kept)
        self.pending.zero_()
        self.kept.fill_(1)
