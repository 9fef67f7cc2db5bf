"""A plain MLP, recognised from the shapes in its state dict."""

import math
import re

import torch
from torch import Tensor, nn

from bench.errors import InputError
from bench.models.checkpoints.layers import BOOKKEEPING
from bench.models.checkpoints.reading import State
from bench.models.network import Network

NEEDS_MODEL = "give --model file.py:factory, timm:NAME or torchvision:NAME"
SMOOTHER_BY = 0.03  # how much better neighbouring weights must correlate to say "channels last"


def chain(shapes: dict[str, torch.Size], width: int) -> list[str] | None:
    """Order the layers so that each reads what the last one wrote. Equal shapes keep theirs."""
    if not shapes:
        return []
    fitting = {shape: name for name, shape in reversed(shapes.items()) if shape[1] == width}
    for shape, name in reversed(fitting.items()):
        rest = chain({other: s for other, s in shapes.items() if other != name}, shape[0])
        if rest is not None:
            return [name, *rest]
    return None


def _refuse_guessing(shapes: dict[str, torch.Size]) -> None:
    """Refuse layers of one shape whose names differ by more than numbers, and give no order."""
    for shape in set(shapes.values()):
        names = [name.rstrip(".") for name, other in shapes.items() if other == shape]
        if len({re.sub(r"\d+", "0", name) for name in names}) > 1:
            raise InputError(
                f"safetensors keeps no order, and the layers {', '.join(names)} have one shape, so "
                "their order is unknown; give --model file.py:factory, or a file of torch.save"
            )


def columns_first(weight: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Reorder the weight of a layer that reads H×W×C, for one that reads C×H×W."""
    return weight.view(-1, *shape[1:], shape[0]).permute(0, 3, 1, 2).flatten(1)


def reads_channels_last(weight: Tensor, shape: tuple[int, ...]) -> bool:
    """Whether a first layer reads H×W×C: its leading directions are smooth in the true order."""
    if shape[0] == 1:
        return False
    leading = torch.linalg.svd(weight.detach()[:512], full_matrices=False).Vh[:4]

    def smoothness(rows: Tensor) -> float:
        planes = rows.view(-1, *shape)
        planes = planes - planes.mean((2, 3), keepdim=True)
        steps = sum(planes.diff(dim=axis).square().mean() for axis in (2, 3))
        return 1 - float(steps / (4 * planes.square().mean()))

    return smoothness(columns_first(leading, shape)) > smoothness(leading) + SMOOTHER_BY


def _refuse_other_layers(state: State, others: list[str], dense: list[str]) -> None:
    """Refuse tensors beside the `dense` layers' that show a network to be more than an MLP."""
    for name in sorted(others, key=lambda name: name.endswith("bias")):
        of_a_layer = name.endswith(("weight", "bias")) or name.startswith(
            tuple(filter(None, dense))
        )
        matrix = state[name].ndim > 1 and "mean" not in name and "std" not in name
        if (of_a_layer or matrix) and not BOOKKEEPING.search(name):
            shape = tuple(state[name].shape)
            raise InputError(f"this is not a plain MLP: it has {name} {shape}; {NEEDS_MODEL}")


def plain_mlp(state: State, ordered: bool, input_shape: tuple[int, ...]) -> Network:
    """Build the MLP that has these dense layers, with ReLUs between them."""
    shapes = {
        name.removesuffix("weight"): tensor.shape
        for name, tensor in state.items()
        if name.endswith("weight") and tensor.ndim == 2 and not BOOKKEEPING.search(name)
    }
    own = {layer + part for layer in shapes for part in ("weight", "bias")}
    ignored = [name for name in state if name not in own]
    _refuse_other_layers(state, ignored, list(shapes))
    size = math.prod(input_shape)
    order = chain(shapes, size)
    if not order or any(len(state.get(f"{n}bias", range(s[0]))) != s[0] for n, s in shapes.items()):
        widths = [shape[1] for shape in shapes.values() if chain(shapes, shape[1])]
        if order or not widths:
            raise InputError(f"this is not a plain MLP: its layers form no chain; {NEEDS_MODEL}")
        raise InputError(
            f"the input shape {'x'.join(map(str, input_shape))} has {size} values, "
            f"but the first layer takes {widths[0]}"
        )
    if not ordered:
        _refuse_guessing(shapes)
    model = NamedChain(order)
    for name in order:
        linear = nn.Linear(shapes[name][1], shapes[name][0], f"{name}bias" in state, "meta")
        linear.load_state_dict({key: state[name + key] for key in linear.state_dict()}, assign=True)
        model.extend([linear, nn.ReLU()])
    del model[-1]
    model.channels_last = reads_channels_last(state[f"{order[0]}weight"], input_shape)
    model.input_shape = input_shape
    model[1].weight.data = model.own_names(state)["1.weight"]
    widths = [size, *(shapes[name][0] for name in order)]
    names = ", ".join(name.rstrip(".") for name in order)
    notes = [
        f"The model is a plain MLP, {'-'.join(map(str, widths))} ({names}), with ReLUs between its "
        f"layers, and it flattens images channels {'last' if model.channels_last else 'first'}."
    ]
    return Network(model, notes, unused={name: state[name] for name in ignored})


class NamedChain(nn.Sequential):
    """An MLP that remembers how its checkpoint named and ordered things."""

    channels_last: bool
    input_shape: tuple[int, ...]

    def __init__(self, names: list[str]) -> None:
        super().__init__(nn.Flatten())
        self.names = names

    def own_names(self, state: State) -> State:
        """Rename another checkpoint of the same network, such as its start, for this module."""
        own = {
            f"{2 * index + 1}.{part}": state[name + part]
            for index, name in enumerate(self.names)
            for part in ("weight", "bias")
            if name + part in state
        }
        if self.channels_last and "1.weight" in own:
            own["1.weight"] = columns_first(own["1.weight"], self.input_shape)
        return own or state
