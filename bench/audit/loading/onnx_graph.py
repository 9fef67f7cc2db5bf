"""An ONNX classifier as a module, with real dense and convolutional layers for attacks to find."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.audit.loading.checkpoint import check_file, check_size
from bench.audit.loading.mlp import columns_first, reads_channels_last
from bench.audit.loading.network import Network
from bench.audit.loading.onnx_operators import OPERATORS, Attributes, padded, padding
from bench.errors import InputError, describe

SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")


@dataclass
class Step:
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: Attributes


def _layer(step: Step, constants: dict[str, Tensor]) -> nn.Linear | nn.Conv2d | None:
    weight, bias = (constants.get(name) for name in (*step.inputs, "", "")[1:3])
    a, layer = step.attributes, None
    if weight is None:
        return None
    if step.kind in ("Gemm", "MatMul") and weight.ndim == 2 and not a.get("transA"):
        weight = a.get("alpha", 1.0) * (weight if a.get("transB") else weight.T)
        layer = nn.Linear(weight.shape[1], len(weight), False, "meta")
    elif step.kind == "Conv" and weight.ndim == 4:
        pads, groups = a.get("pads", [0] * 4), a.get("group", 1)
        even = a.pop("pads", pads)[:2] if pads[:2] == pads[2:] else 0
        kernel, stride, dilation = weight.shape[2:], a.get("strides", 1), a.get("dilations", 1)
        sizes: Any = weight.shape[1] * groups, len(weight), kernel, stride, even, dilation, groups
        return _with(nn.Conv2d(*sizes), weight, bias)
    return layer and _with(layer, weight, None if bias is None else a.get("beta", 1.0) * bias)


def _with(layer: Any, weight: Tensor, bias: Tensor | None) -> Any:
    layer.weight = nn.Parameter(weight.contiguous())
    layer.bias = None if bias is None else nn.Parameter(bias.flatten())
    return layer


class Graph(nn.Module):
    """`sides` is the shape of one input as the graph declares it, with 0 for an open size."""

    def __init__(
        self, steps: list[Step], constants: dict[str, Tensor], ends: list[str], sides: list[int]
    ) -> None:
        super().__init__()
        self.ends, self.sides, self.layers = ends, sides, nn.ModuleList()
        self.channels_last = len(sides) == 3 and sides[2] in (1, 3) and sides[0] not in (1, 3)
        self.steps: list[Step] = []
        read = [name for step in steps for name in step.inputs]
        for step in steps:
            last = self.steps[-1] if self.steps else step
            bias = constants.get(step.inputs[-1]) if step.kind == "Add" else None
            if step.kind in OPERATORS and all(not n or n in constants for n in step.inputs):
                self._perform(step, constants)
            elif layer := _layer(step, constants):
                self.layers.append(layer)
                step.attributes["layer"] = len(self.layers) - 1
                self.steps.append(Step("Layer", step.inputs[:1], step.outputs, step.attributes))
            elif step.kind not in OPERATORS:
                raise InputError(
                    f"its ONNX operator {step.kind} is not supported; audit the PyTorch weights"
                )
            elif bias is not None and last.kind == "Layer" and self._joins(last, step, bias, read):
                self.layers[-1].bias, last.outputs = nn.Parameter(bias), step.outputs
            else:
                self.steps.append(step)
        used = {name for step in self.steps for name in step.inputs}
        self.constants = {name: value for name, value in constants.items() if name in used}

    def _joins(self, last: Step, step: Step, bias: Tensor, read: list[str]) -> bool:
        """Whether this addition is the last layer's bias."""
        layer = self.layers[-1]
        alone = last.outputs == step.inputs[:1] and read.count(step.inputs[0]) == 1
        return alone and layer.bias is None and bias.shape == (getattr(layer, "out_features", 0),)

    def _perform(self, step: Step, values: dict[str, Tensor]) -> None:
        inputs = [values[name] if name else None for name in step.inputs]
        if step.kind == "Layer":
            layer, x = self.layers[step.attributes["layer"]], values[step.inputs[0]]
            if isinstance(
                conv := layer[0] if isinstance(layer, nn.Sequential) else layer, nn.Conv2d
            ):
                x = padded(x, padding(step.attributes, x, conv.kernel_size))
            result = layer(x)
        else:
            result = OPERATORS[step.kind](step.attributes, *inputs)
        values.update(
            zip(step.outputs, result if isinstance(result, tuple) else [result], strict=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1) if self.channels_last else x
        values = {
            k: v.to(x.device) if v.is_floating_point() else v for k, v in self.constants.items()
        }
        values[self.ends[0]] = x.reshape(len(x), *self.sides) if all(self.sides) else x
        for step in self.steps:
            self._perform(step, values)
        return values[self.ends[1]]

    @torch.no_grad()
    def read_channels_first(self, shape: tuple[int, ...]) -> bool:
        """If a dense layer reads the pixels as H×W×C, reorder its columns instead of the pixels."""
        first = self.layers[0]
        if not isinstance(first, nn.Linear) or first.in_features != math.prod(shape):
            return False
        declared, original = self.channels_last, first.weight.data
        if not (declared or len(self.sides) == 1 and reads_channels_last(original, shape)):
            return False
        self.channels_last, x = True, torch.rand(2, *shape)
        expected = self(x)
        self.channels_last, first.weight.data = False, columns_first(original, shape)
        if not torch.allclose(self(x), expected, 1e-3, 1e-4):
            self.channels_last, first.weight.data = True, original
        return True


def _graph(path: Path) -> tuple[Graph, list[str]]:
    import onnx
    from onnx import helper, numpy_helper

    def value(item: Any) -> Any:
        if not isinstance(item, onnx.TensorProto):
            return item
        tensor = torch.tensor(numpy_helper.to_array(item))
        return tensor.float() if tensor.is_floating_point() else tensor

    graph = onnx.load(path, "protobuf").graph
    check_size(sum(math.prod(each.dims) for each in graph.initializer))
    constants = {each.name: value(each) for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in constants]
    if len(inputs) != 1:
        raise InputError(f"it has {len(inputs)} inputs, and an image classifier has one")
    batch, *sides = (max(0, side.dim_value) for side in inputs[0].type.tensor_type.shape.dim)
    steps = []
    for node in graph.node:
        attributes = {each.name: value(helper.get_attribute_value(each)) for each in node.attribute}
        attributes |= {"batch": batch, "outputs": len(node.output)}
        steps.append(Step(node.op_type, list(node.input), list(node.output), attributes))
    end, notes = graph.output[0].name, ["The model is an ONNX graph."]
    while steps[-1].kind in (*SQUASHING, "Identity") and steps[-1].outputs == [end]:
        notes += [f"Its last {steps[-1].kind} was removed."] * (steps[-1].kind in SQUASHING)
        end = steps.pop().inputs[0]
    return Graph(steps, constants, [inputs[0].name, end], sides), notes


def onnx_network(path: Path, shape: tuple[int, ...] | None) -> Network:
    check_file(path)
    if not find_spec("onnx"):
        raise InputError(f'{path} needs onnx: install the extra, as in pip install ".[onnx]"')
    try:
        graph, notes = _graph(path)
        sides = [*graph.sides[2:], *graph.sides[:2]] if graph.channels_last else graph.sides
        own = (1, *sides)[-3:] if all(sides) and len(sides) in (2, 3) else None
        if (shape := shape or own) and graph.read_channels_first(shape):
            notes.append("It flattens images channels last.")
    except Exception as error:  # a damaged graph can raise anything
        cause = error if isinstance(error, InputError) else describe(error)
        raise InputError(f"{path} cannot be read as an ONNX classifier: {cause}") from None
    return Network(graph, notes, None, own[0] if own else 3, own and own[1:], files=[path])
