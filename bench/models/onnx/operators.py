"""ONNX's operators that have no weights, as functions of (attributes, *inputs).

Beside the node's own, the attributes hold `opset`, the number of `outputs`, and `batch`: the
number of images that the export was fixed to. Each function sees one image.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.models.onnx import computed, indexing
from bench.models.onnx.indexing import Attributes

Operator = Callable[..., Any]
SAME_IN_TORCH = (
    "Abs Add Ceil Cos Erf Exp Floor Greater IsNaN Less Log Mul Neg Pow Reciprocal Relu Round Selu "
    "Sigmoid Sign Sin Sqrt Sub Tanh Where"
)
WHOLE_TYPES = (2, 3, 4, 5, 6, 7, 12, 13)  # as TensorProto numbers them
BOOL = 9


def _ints(attributes: Attributes, name: str, given: Tensor | None) -> Any:
    """Read numbers from an input, or from the attribute that older versions of ONNX used."""
    return attributes.get(name) if given is None else given.tolist()


def _windows(a: Attributes, x: Tensor, kernel: Any) -> list[tuple[int, int, int]]:
    """Return the length, the window's extent and the stride: down, and then across."""
    sides = x.shape[-2:], kernel, a.get("strides", (1, 1)), a.get("dilations", (1, 1))
    return [(n, (k - 1) * d + 1, s) for n, k, s, d in zip(*sides, strict=True)]


def padding(a: Attributes, x: Tensor, kernel: Any) -> list[int]:
    """Return a node's padding: top, left, bottom, right."""
    mode = a.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return list(a.get("pads", [0] * 4))
    totals = [max(0, (-(-n // s) - 1) * s + k - n) for n, k, s in _windows(a, x, kernel)]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if mode == b"SAME_UPPER" else large + small


def padded(x: Tensor, pads: list[int], value: float = 0) -> Tensor:
    return F.pad(x, [pads[1], pads[3], pads[0], pads[2]], value=value) if any(pads) else x


def _convolve(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    options = a.get("strides", 1), 0, a.get("dilations", 1), a.get("group", 1)
    if weight.ndim == 3:  # along one axis, as in attention over channels
        return F.conv1d(F.pad(x, a.get("pads", [0, 0])), weight, bias, *options)
    return F.conv2d(padded(x, padding(a, x, weight.shape[2:])), weight, bias, *options)


def _pool_padding(a: Attributes, x: Tensor) -> tuple[list[int], list[int]]:
    """Return the node's padding, and what `ceil_mode` adds. No window starts beyond the input."""
    pads, extra = padding(a, x, a["kernel_shape"]), [0, 0]
    for axis, (n, k, s) in enumerate(_windows(a, x, a["kernel_shape"])):
        whole = n + pads[axis] + pads[axis + 2]
        last = -(-(whole - k) // s) * s
        extra.append(last + k - whole if a.get("ceil_mode") and last < n + pads[axis] else 0)
    return pads, extra


def _max_pool(a: Attributes, x: Tensor) -> Tensor:
    pads, extra = _pool_padding(a, x)
    x = padded(padded(x, pads, -torch.inf), extra, -torch.inf)
    return F.max_pool2d(x, a["kernel_shape"], a.get("strides", 1), 0, a.get("dilations", 1))


def _average_pool(a: Attributes, x: Tensor) -> Tensor:
    pads, extra = _pool_padding(a, x)
    counted = padded(x.new_ones(1, 1, *x.shape[2:]), pads, a.get("count_include_pad", 0))
    total, count = (
        F.avg_pool2d(padded(each, extra), a["kernel_shape"], a.get("strides", 1))
        for each in (padded(x, pads), counted)
    )
    return total / count


def _reshape(a: Attributes, x: Tensor, shape: Tensor) -> Tensor:
    sizes, batch = shape.tolist(), a["batch"]
    if not a.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if batch > 1 and x.is_floating_point() and sizes:
        if -1 in sizes:
            sizes[0] = 1 if sizes[0] == batch else sizes[0]
        elif math.prod(sizes) == batch * x.numel():
            whole = (axis for axis, size in enumerate(sizes) if size % batch == 0)
            sizes[sizes.index(batch) if batch in sizes else next(whole)] //= batch
    return x.reshape(sizes)


def _concat(a: Attributes, *parts: Tensor) -> Tensor:
    """Concatenate. A class token is stored for each image of a fixed batch, and one is kept."""
    alone = parts[0].ndim > 1 and a["axis"] % parts[0].ndim and min(map(len, parts)) == 1
    return torch.cat([part[:1] for part in parts] if alone else parts, a["axis"])


def _squeeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return x.squeeze(places) if (places := _ints(a, "axes", axes)) else x.squeeze()


def _unsqueeze(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    places = _ints(a, "axes", axes)
    for axis in sorted(place % (x.ndim + len(places)) for place in places):
        x = x.unsqueeze(axis)
    return x


def _slice(a: Attributes, x: Tensor, *given: Tensor | None) -> Tensor:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = map(_ints, [a] * 4, names, (*given, *[None] * 4))
    for place, axis in enumerate(axes or range(len(starts))):
        kept = range(x.shape[axis])[starts[place] : ends[place] : steps[place] if steps else 1]
        x = x.index_select(axis, torch.tensor(kept, dtype=torch.long, device=x.device))
    return x


def _split(a: Attributes, x: Tensor, sizes: Tensor | None = None) -> Any:
    parts, axis = _ints(a, "split", sizes), a.get("axis", 0)
    return x.split(parts, axis) if parts else x.chunk(a["outputs"], axis)


def _pad(a: Attributes, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    sizes, places = _ints(a, "pads", pads), range(x.ndim) if axes is None else axes.tolist()
    ends = {axis % x.ndim: sizes[index :: len(places)] for index, axis in enumerate(places)}
    pairs = [size for axis in reversed(range(x.ndim)) for size in ends.get(axis, (0, 0))]
    if (mode := a.get("mode", b"constant").decode()) == "constant":
        return F.pad(x, pairs, value=float(a.get("value", 0) if value is None else value))
    return F.pad(x, pairs[:4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _softmax(function: Operator) -> Operator:
    """Make an operator of a softmax. Before opset 13 it ran over all the axes from `axis` on."""

    def operator(a: Attributes, x: Tensor) -> Tensor:
        if a["opset"] >= 13:
            return function(x, a.get("axis", -1))
        return function(x.flatten(a.get("axis", 1)), -1).reshape(x.shape)

    return operator


def _reduction(function: Operator) -> Operator:
    def operator(a: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
        if not (places := _ints(a, "axes", axes)) and a.get("noop_with_empty_axes"):
            return x
        return function(x, dim=places or list(range(x.ndim)), keepdim=bool(a.get("keepdims", 1)))

    return operator


def _along_axis(a: Attributes, x: Tensor, values: Tensor | None) -> Tensor:
    if values is None or values.numel() == 1:
        return torch.zeros(()) if values is None else values.float().reshape(())
    shape = [-1 if axis == a.get("axis", 1) % x.ndim else 1 for axis in range(x.ndim)]
    return values.float().view(shape).to(x.device)


def _dequantise(a: Attributes, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    """Turn stored whole numbers into real values. `_quantise` gives real values already."""
    if x.is_floating_point():
        return x
    return (x.float() - _along_axis(a, x, zero)) * _along_axis(a, x, scale)


def quantised_range(scale: Tensor, zero: Tensor | None = None) -> tuple[Tensor, Tensor]:
    kind, shift = (torch.uint8, 0) if zero is None else (zero.dtype, zero.float())
    return (torch.iinfo(kind).min - shift) * scale, (torch.iinfo(kind).max - shift) * scale


def _quantise(a: Attributes, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    step, low, high = (_along_axis(a, x, each) for each in (scale, *quantised_range(scale, zero)))
    return ((x / step).round() * step).clamp(low, high)


def _cast(a: Attributes, x: Tensor) -> Tensor:
    return x.bool() if a["to"] == BOOL else x.long() if a["to"] in WHOLE_TYPES else x.float()


def _clip(a: Attributes, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = a.get("min", low), a.get("max", high)
    return x if low is None and high is None else x.clamp(low, high)


def _gemm(a: Attributes, x: Tensor, y: Tensor, z: Any = 0) -> Tensor:
    product = (x.T if a.get("transA") else x) @ (y.T if a.get("transB") else y)
    return a.get("alpha", 1.0) * product + a.get("beta", 1.0) * z


def _plain(functions: dict[str, Operator]) -> dict[str, Operator]:
    return {name: lambda _, *inputs, f=each: f(*inputs) for name, each in functions.items()}


# These never mix the images of a batch, nor move its axis, so they can take many at once.
LOCAL: dict[str, Operator] = _plain(
    {
        **{name: getattr(torch, name.lower()) for name in SAME_IN_TORCH.split()},
        **dict.fromkeys(("Identity", "Dropout"), lambda x, *_: x),
        "And": torch.logical_and,
        "CastLike": lambda x, other: x.to(other.dtype),
        "Div": lambda x, y: x.div(y, rounding_mode=None if x.is_floating_point() else "trunc"),
        "Equal": torch.eq,
        "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
        "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
        "GreaterOrEqual": torch.ge,
        "HardSwish": F.hardswish,
        "LessOrEqual": torch.le,
        "Max": lambda *parts: reduce(torch.maximum, parts),
        "Min": lambda *parts: reduce(torch.minimum, parts),
        "Mish": F.mish,
        "Mod": torch.remainder,
        "Not": torch.logical_not,
        "Or": torch.logical_or,
        "PRelu": lambda x, slope: x.where(x > 0, slope * x),
        "Softplus": F.softplus,
        "Sum": lambda *parts: reduce(torch.add, parts),
    }
) | {
    "AveragePool": _average_pool,
    "Cast": _cast,
    "Clip": _clip,
    "DequantizeLinear": _dequantise,
    "Elu": lambda a, x: F.elu(x, a.get("alpha", 1.0)),
    "Gelu": lambda a, x: F.gelu(x, approximate=a.get("approximate", b"none").decode()),
    "HardSigmoid": lambda a, x: (a.get("alpha", 0.2) * x + a.get("beta", 0.5)).clamp(0, 1),
    "InstanceNormalization": lambda a, x, w, b: F.group_norm(
        x, len(w), w, b, a.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a.get("alpha", 0.01)),
    "LRN": lambda a, x: F.local_response_norm(
        x, a["size"], a.get("alpha", 1e-4), a.get("beta", 0.75), a.get("bias", 1.0)
    ),
    "MaxPool": _max_pool,
    "QuantizeLinear": _quantise,
    "Swish": lambda a, x: x * torch.sigmoid(a.get("alpha", 1.0) * x),
}
OPERATORS: dict[str, Operator] = LOCAL | {
    "Attention": computed.attention,
    "BatchNormalization": computed.batch_norm,
    "Concat": _concat,
    "Constant": lambda a: torch.as_tensor(next(v for k, v in a.items() if k.startswith("value"))),
    "ConstantOfShape": lambda a, shape: a.get("value", torch.zeros(1))[0].expand(shape.tolist()),
    "Conv": _convolve,
    "CumSum": lambda a, x, axis: x.cumsum(int(axis)),
    "Einsum": lambda a, *parts: torch.einsum(a["equation"].decode(), *parts),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda a, x: x.reshape(x.shape[: a.get("axis", 1)].numel(), -1),
    "Gather": lambda a, x, at: x[(slice(None),) * (a.get("axis", 0) % x.ndim) + (at,)],
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "Gemm": _gemm,
    "GroupNormalization": computed.group_norm,
    "LayerNormalization": computed.layer_norm,
    "LogSoftmax": _softmax(torch.log_softmax),
    "MatMul": lambda a, x, y: x @ y,
    "Pad": _pad,
    "Range": lambda a, *ends: torch.arange(*(end.item() for end in ends)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": _reshape,
    "Resize": indexing.resize,
    "RMSNormalization": computed.rms_norm,
    "ScatterND": indexing.scatter_nd,
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start") : a.get("end")]),
    "Slice": _slice,
    "Softmax": _softmax(torch.softmax),
    "SpaceToDepth": indexing.space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda a, x, times: x.repeat(times.tolist()),
    "Transpose": lambda a, x: x.permute(a.get("perm", list(range(x.ndim))[::-1])),
    "Unsqueeze": _unsqueeze,
}
# Their inputs after the first are sizes, axes or places, which stay on the CPU.
READ_NUMBERS = {"CumSum", "Expand", "Gather", "GatherND", "Pad", "Reshape", "Resize", "Slice"}
READ_NUMBERS |= {"Split", "Squeeze", "Tile", "Unsqueeze"}
READ_NUMBERS |= {name for name in OPERATORS if name.startswith("Reduce")}
