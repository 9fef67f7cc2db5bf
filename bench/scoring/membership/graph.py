"""Finding a network's dense layers and convolutions in the graph that autograd records.

The graph holds every product of inputs with weights, whichever module made it, and even if the
weights were first cut, joined or standardised. It has saved what each product read.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import GradientEdge

CONVOLUTION = "ConvolutionBackward0"
# For each kind of node: where it saves its input, and the places of its weight and bias operands.
KINDS = {
    "AddmmBackward0": ("_saved_mat1", 2, 0),
    "MmBackward0": ("_saved_self", 1, None),
    CONVOLUTION: ("_saved_input", 1, 2),
}
Key = tuple[frozenset[str], int]  # the parameters behind a product's weight, and which use of them


@dataclass(frozen=True)
class Kernel:
    """A convolution's geometry."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]

    def patches(self, maps: Tensor) -> Tensor:
        """Return what the kernel reads at each place, as (files, width, places)."""
        return F.unfold(maps, self.size, self.dilation, self.padding, self.stride)

    def apply(self, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(maps, weight, bias, self.stride, self.padding, self.dilation)


@dataclass(frozen=True)
class Product:
    """One product in the graph. `bias` names the parameter that it adds, if that is watched."""

    node: Any
    bias: str | None
    last: bool  # no other product follows it

    @property
    def read(self) -> Tensor:
        """Its input: rows, or a convolution's maps. A backward pass frees it."""
        return getattr(self.node, KINDS[self.node.name()][0]).detach()

    @property
    def written(self) -> GradientEdge:
        return GradientEdge(self.node, 0)

    @property
    def kernel(self) -> Kernel | None:
        node = self.node
        if node.name() != CONVOLUTION:
            return None
        given = node._saved_weight.shape[2:], node._saved_stride, node._saved_padding
        return Kernel(*((each[0], each[-1]) for each in (*given, node._saved_dilation)))

    def change(self, parameters: list[Tensor], changes: list[Tensor], outputs: int) -> Tensor:
        """Return how its weight changes with these parameters, as (outputs, inputs).

        That is a Jacobian times a vector, which two backward passes give.
        """
        weight = GradientEdge(*self.node.next_functions[KINDS[self.node.name()][1]])
        shape = self.node._saved_weight.shape if self.kernel else (self.read.shape[1], outputs)
        with torch.enable_grad():
            probe = changes[0].new_zeros(shape, requires_grad=True)
            slopes = torch.autograd.grad([weight], parameters, [probe], create_graph=True)
            (change,) = torch.autograd.grad(slopes, probe, changes, retain_graph=True)
        return change.flatten(1) if self.kernel else change.T


def _behind(last: Any) -> Iterator[Any]:
    """Yield a node, and all that it depends on."""
    seen, waiting = {None, last}, [last] if last else []
    while waiting:
        node = waiting.pop()
        yield node
        for earlier, _ in node.next_functions:
            if earlier not in seen:
                seen.add(earlier)
                waiting.append(earlier)


def _named(node: Any, names: Mapping[Tensor, str]) -> str | None:
    return names.get(node.variable) if hasattr(node, "variable") else None


def parameters_behind(last: Any, names: Mapping[Tensor, str]) -> frozenset[str]:
    """Name the watched parameters that a node depends on."""
    return frozenset(filter(None, (_named(node, names) for node in _behind(last))))


def _plain(node: Any) -> bool:
    """Whether every output of a product reads every input, on rows or on a plane."""
    if node.name() != CONVOLUTION:
        return True
    return node._saved_groups == 1 and node._saved_weight.ndim == 4 and not node._saved_transposed


def products(output: Tensor, names: Mapping[Tensor, str]) -> dict[Key, Product]:
    """Return the products behind an output whose weights are watched, in the order they ran."""
    nodes = [node for node in _behind(output.grad_fn) if node.name() in KINDS]
    nodes.sort(key=lambda node: node._sequence_nr())
    found: dict[Key, Product] = {}
    uses: Counter[frozenset[str]] = Counter()
    for node in filter(_plain, nodes):
        _, weight, bias = KINDS[node.name()]
        if sources := parameters_behind(node.next_functions[weight][0], names):
            added = None if bias is None else _named(node.next_functions[bias][0], names)
            found[sources, uses[sources]] = Product(node, added, node is nodes[-1])
            uses[sources] += 1
    return found
