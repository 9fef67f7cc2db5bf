"""An ONNX graph as a module, with real dense and convolutional layers for attacks to find.

An export is often fixed to one image, and may drop or move that axis. So the graph is always run
as for one image, and `torch.vmap` repeats each operator over the batch.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import InputError
from bench.models.checkpoints.mlp import columns_first, reads_channels_last
from bench.models.onnx.operators import (
    LOCAL,
    OPERATORS,
    READ_NUMBERS,
    Attributes,
    padded,
    padding,
    quantised_range,
)

KEEP_THE_SIGN = {"DequantizeLinear", "Identity", "Flatten", "Reshape", "Transpose", "MaxPool"}
KEEP_THE_SIGN |= {"AveragePool", "GlobalAveragePool"}
RELU6 = 6.0


@dataclass
class Step:
    """One node of the graph. `kind` names its operator."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: Attributes


@dataclass(frozen=True)
class Batch:
    """A value for each image. If `merged`, the batch stands in the place of its first axis of 1."""

    tensor: Tensor
    merged: bool

    @classmethod
    def of(cls, stacked: Tensor) -> "Batch":
        merged = stacked.ndim > 2 and stacked.shape[1] == 1
        return cls(stacked.squeeze(1) if merged else stacked, merged)

    @property
    def stacked(self) -> Tensor:
        return self.tensor.unsqueeze(1) if self.merged else self.tensor


def _with_weights(layer: Any, weight: Tensor, bias: Tensor | None) -> Any:
    layer.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    layer.bias = None if bias is None else nn.Parameter(bias.flatten().expand(len(weight)).clone())
    return layer


def _as_layer(step: Step, constants: dict[str, Tensor]) -> nn.Module | None:
    """Return the PyTorch layer that does this step, if it has stored weights and there is one."""
    if not step.inputs[1:] or not all(name in constants for name in step.inputs[1:] if name):
        return None
    weight, bias, *statistics = (constants.get(name) for name in (*step.inputs[1:], ""))
    a, eps = step.attributes, step.attributes.get("epsilon", 1e-5)
    if weight is None:
        return None
    if step.kind in ("Gemm", "MatMul") and weight.ndim == 2 and not a.get("transA"):
        weight = a.get("alpha", 1.0) * (weight if a.get("transB") else weight.T)
        bias = None if bias is None else a.get("beta", 1.0) * bias
        return _with_weights(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, bias)
    if step.kind == "Conv" and weight.ndim == 4:
        pads, groups = a.get("pads", [0] * 4), a.get("group", 1)
        even = a.pop("pads", pads)[:2] if pads[:2] == pads[2:] else 0
        kernel, stride, dilation = weight.shape[2:], a.get("strides", 1), a.get("dilations", 1)
        a["kernel_shape"] = kernel
        sizes: Any = weight.shape[1] * groups, len(weight), kernel, stride, even, dilation, groups
        return _with_weights(nn.Conv2d(*sizes, device="meta"), weight, bias)  # type: ignore[misc]
    if step.kind == "LayerNormalization":
        return _with_weights(nn.LayerNorm(weight.shape, eps), weight, bias)
    if step.kind == "BatchNormalization":
        norm = _with_weights(nn.BatchNorm2d(len(weight), eps), weight, bias)
        norm.running_mean, norm.running_var = (each.clone() for each in statistics[:2])  # type: ignore
        return norm
    return None


def _apply_layer(layer: nn.Module, step: Step, value: Batch) -> Batch:
    if step.kind not in ("Conv", "BatchNormalization"):
        return Batch(layer(value.tensor), value.merged)
    x = value.tensor if value.merged else value.tensor.flatten(0, 1)
    if step.kind == "Conv":
        x = layer(padded(x, padding(step.attributes, x, step.attributes["kernel_shape"])))
    else:
        x = layer(x) if x.ndim == 4 else layer(x.reshape(*x.shape[:2], -1, 1)).view_as(x)
    return Batch(x if value.merged else x.unflatten(0, value.tensor.shape[:2]), value.merged)


def _on_one_device(step: Step, inputs: list[Any]) -> list[Any]:
    """Move stored values, and those that were made from sizes, to where the others are."""
    tensors = (each.tensor if isinstance(each, Batch) else each for each in inputs)
    devices = [each.device for each in tensors if each is not None and not each.is_cpu]
    if not devices or step.kind in READ_NUMBERS:
        return inputs
    return [each.to(devices[0]) if isinstance(each, Tensor) else each for each in inputs]


def _for_one_image(value: Any, batch: int) -> Any:
    """Keep one row of a mask that an export has repeated for each image of its fixed batch."""
    repeated = isinstance(value, Tensor) and value.ndim > 1 and len(value) == batch > 1
    return value[:1] if repeated and torch.equal(value[:1].expand_as(value), value) else value


def _apply_operator(step: Step, inputs: list[Any]) -> list[Any]:
    """Apply a step's operator to each image, and to the whole batch at once where it may be."""
    operator, batches = OPERATORS[step.kind], [each for each in inputs if isinstance(each, Batch)]
    if step.kind == "Shape" and batches:
        return [operator(step.attributes, batches[0].stacked[0])]
    tensors = [each.tensor if isinstance(each, Batch) else each for each in inputs]
    rank = max((each.ndim for each in tensors if each is not None), default=0)
    if not batches:
        result = operator(step.attributes, *tensors)
        return list(result) if isinstance(result, tuple) else [result]
    fixed = [each for each in inputs if isinstance(each, Tensor) and each.ndim == rank]
    merged = all(each.merged and each.tensor.ndim == rank for each in batches)
    if step.kind in LOCAL and merged and all(len(each) == 1 for each in fixed):
        return [Batch(operator(step.attributes, *tensors), True)]

    def for_one(*own: Tensor) -> Any:
        rest = iter(own)
        return operator(
            step.attributes, *(next(rest) if isinstance(e, Batch) else e for e in inputs)
        )

    result = torch.vmap(for_one)(*(each.stacked for each in batches))
    return list(map(Batch.of, result if isinstance(result, tuple) else [result]))


class Graph(nn.Module):
    """An ONNX graph as a module.

    `sides` is the shape of one input as the graph declares it, with 0 for an open size. `ends`
    names the value that stands for each output.
    """

    def __init__(
        self,
        steps: list[Step],
        constants: dict[str, Tensor],
        start: str,
        ends: dict[str, str],
        sides: list[int],
    ) -> None:
        super().__init__()
        self.start, self.ends, self.sides, self.layers = start, ends, sides, nn.ModuleList()
        self.channels_last = len(sides) == 3 and sides[2] in (1, 3) and sides[0] not in (1, 3)
        self.steps: list[Step] = []
        read = [*ends.values(), *(name for step in steps for name in step.inputs)]
        for step in steps:
            if step.kind in OPERATORS and all(not n or n in constants for n in step.inputs):
                self._perform(step, constants)
            elif layer := _as_layer(step, constants):
                step.inputs, step.attributes["layer"] = step.inputs[:1], len(self.layers)
                self.layers.append(layer)
                self.steps.append(step)
            elif step.kind not in OPERATORS:
                raise InputError(
                    f"its operator {step.kind} is not supported here; audit the PyTorch weights"
                )
            elif not self._joined_as_bias(step, constants, read):
                self.steps.append(step)
        used = {name for step in self.steps for name in step.inputs}
        self.constants = {name: value for name, value in constants.items() if name in used}
        self.learnt, self.learnt_names = nn.ParameterList(), list[str]()
        self.eval()

    def make_parameter(self, name: str) -> str:
        """Turn a constant into a parameter, and return its key."""
        self.learnt.append(nn.Parameter(self.constants.pop(name).clone()))
        self.learnt_names.append(name)
        return f"learnt.{len(self.learnt) - 1}"

    def _joined_as_bias(self, step: Step, constants: dict[str, Tensor], read: list[str]) -> bool:
        """Turn an Add after a dense layer into that layer's bias, and return whether it was."""
        if step.kind != "Add":
            return False
        value, added = sorted(step.inputs, key=constants.__contains__)
        source = next((each for each in reversed(self.steps) if value in each.outputs), None)
        if not (source and "layer" in source.attributes and added in constants):
            return False
        layer, bias = self.layers[source.attributes["layer"]], constants[added]
        if not isinstance(layer, nn.Linear) or layer.bias is not None or read.count(value) > 1:
            return False
        if fits := bias.shape == (layer.out_features,):
            layer.bias, source.outputs = nn.Parameter(bias.clone()), step.outputs
        return fits

    def _perform(self, step: Step, values: dict[str, Any]) -> None:
        inputs: list[Any] = [values[name] if name else None for name in step.inputs]
        if "layer" in step.attributes:
            value, images = inputs[0], values[self.start].tensor
            if not isinstance(value, Batch):  # a token or a table, which is the same for each image
                value = Batch.of(value.to(images.device).expand(len(images), *value.shape))
            results = [_apply_layer(self.layers[step.attributes["layer"]], step, value)]
        else:
            if step.kind in (*LOCAL, "Attention") and any(isinstance(e, Batch) for e in inputs):
                inputs = [_for_one_image(each, step.attributes["batch"]) for each in inputs]
            results = _apply_operator(step, _on_one_device(step, inputs))
        values.update(zip(step.outputs, results, strict=False))

    def as_declared(self, x: Tensor) -> dict[str, Tensor]:
        """Return the outputs, each (N, values), for inputs in the graph's own layout."""
        values: dict[str, Any] = self.constants | dict(
            zip(self.learnt_names, self.learnt, strict=True)
        )
        values[self.start] = Batch(x, True)
        for step in self.steps:
            self._perform(step, values)
        return {name: values[end].tensor.reshape(len(x), -1) for name, end in self.ends.items()}

    def forward(self, x: Tensor) -> Any:
        x = x.permute(0, 2, 3, 1) if self.channels_last else x
        outputs = self.as_declared(x.reshape(len(x), *self.sides) if all(self.sides) else x)
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def stop_rounding(self) -> bool:
        """Remove the quantisers of activations, and return whether there were any.

        That gives the network that was trained. A quantiser's range may stand for its ReLU.
        """
        positive, found = {self.start}, False
        for step in self.steps:
            if step.kind == "QuantizeLinear":
                scale, *zero = (self.constants[name] for name in step.inputs[1:] if name)
                low, high = quantised_range(scale, *zero)
                step.kind, step.inputs, found = "Identity", step.inputs[:1], True
                if not low.any() and ((high - RELU6).abs() < scale).all():
                    step.kind, step.attributes = "Clip", {"min": 0.0, "max": RELU6}
                elif not low.any() and step.inputs[0] not in positive:
                    step.kind = "Relu"
            if step.kind == "Relu" or step.kind in KEEP_THE_SIGN and step.inputs[0] in positive:
                positive.update(step.outputs)
        return found

    @torch.no_grad()
    def read_channels_first(self, shape: tuple[int, ...]) -> bool:
        """If a dense layer reads the pixels as H×W×C, reorder its columns instead of the pixels."""
        first = self.layers[0]
        if not isinstance(first, nn.Linear) or first.in_features != math.prod(shape):
            return False
        declared, original = self.channels_last, first.weight.data
        if not (declared or len(self.sides) == 1 and reads_channels_last(original, shape)):
            return False

        def outputs() -> Tensor:
            found = self(torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)))
            return torch.cat([*found.values()], 1) if isinstance(found, dict) else found

        self.channels_last = True
        expected = outputs()
        self.channels_last, first.weight.data = False, columns_first(original, shape)
        if not torch.allclose(outputs(), expected, 1e-3, 1e-4):
            self.channels_last, first.weight.data = True, original
        return True
