"""Giving a library's architecture the head that a checkpoint has in the place of its own."""

from collections import OrderedDict

from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.layers import BOOKKEEPING, Layer, layers_of, misfits
from bench.models.checkpoints.mlp import chain
from bench.models.checkpoints.reading import State


def resize_heads(model: nn.Module, state: State) -> None:
    """Give each dense layer, and a last convolution, as many outputs as the state has for it."""
    layers = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    for name, layer in layers:
        weight = state.get(f"{name}.weight")
        if weight is None or len(weight) == len(layer.weight):
            continue
        if isinstance(layer, nn.Linear):
            biased = layer.bias is not None
            model.set_submodule(name, nn.Linear(layer.in_features, len(weight), biased))
        elif layer is layers[-1][1] and layer.kernel_size == (1, 1):
            model.set_submodule(name, nn.Conv2d(layer.in_channels, len(weight), 1))


def _adjacent(first: str, second: str) -> bool:
    """Whether their numbers in an nn.Sequential leave no room for an activation between them."""
    a, b = (name.rstrip(".").rpartition(".")[2] for name in (first, second))
    return a.isdecimal() and b.isdecimal() and int(b) == int(a) + 1


def _build_head(layers: list[Layer], width: int) -> tuple[nn.Sequential, State] | None:
    """Chain dense layers that read `width` values, with ReLUs between. Return their state too."""
    named = {layer.name: layer for layer in layers}
    if not layers or any(layer.main.ndim != 2 for layer in layers):
        return None
    if not (order := chain({name: layer.main.shape for name, layer in named.items()}, width)):
        return None
    modules: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    state: State = {}
    for index, name in enumerate(order):
        if index and not _adjacent(order[index - 1], name):
            modules[f"relu{index}"] = nn.ReLU()
        outputs, inputs = named[name].main.shape
        modules[f"dense{index}"] = nn.Linear(inputs, outputs, "bias" in named[name].parts)
        state |= named[name].under(f"dense{index}.")
    return nn.Sequential(modules), state


def replace_head(model: nn.Module, state: State) -> tuple[State, list[str]]:
    """If only the head misfits, and the state has a chain of dense layers for it, put those in."""
    wanted, children = model.state_dict(), dict(model.named_children())
    dense = [(name, m) for name, m in model.named_modules() if isinstance(m, nn.Linear)]
    unfit = misfits(wanted, state)
    others = [
        layer
        for layer in layers_of({key: state[key] for key in state if key not in wanted})
        if "weight" in layer.parts and not BOOKKEEPING.search(layer.name)
    ]
    outside = [layer for layer in others if layer.name.partition(".")[0] not in children]
    unfit += [layer.name for layer in others if layer.name.partition(".")[0] in children]
    path = dense[-1][0].split(".") if dense and (unfit or outside) else []
    for place in (".".join(path[:depth]) + "." for depth in range(len(path), 0, -1)):
        inside = list(model.get_submodule(place[:-1]).modules())
        if any(isinstance(module, nn.Conv2d) for module in inside):
            break
        if all(key.startswith(place) for key in unfit):
            layers = layers_of({key: state[key] for key in state if key.startswith(place)})
            layers += outside if not (layers and unfit) else []
            width = next(m.in_features for m in inside if isinstance(m, nn.Linear))
            if built := _build_head(layers, width):
                model.set_submodule(place[:-1], built[0])
                used = {key for layer in layers for key in layer.under(layer.name)}
                kept = {key: tensor for key, tensor in state.items() if key not in used}
                names = ", ".join(layer.name.strip("/.") for layer in layers)
                note = f"Its head was rebuilt from the dense layers {names}."
                if layers[1:]:
                    note += (
                        " ReLUs were assumed between them; for others, give --model "
                        "file.py:factory."
                    )
                return kept | {place + key: tensor for key, tensor in built[1].items()}, [note]
    return state, []


def refuse_other_head(model: nn.Module, state: State, spec: str) -> None:
    """Refuse a state that fits all of the model, but has other layers in its head's place."""
    own = model.state_dict()
    dense = [(name, m) for name, m in model.named_modules() if isinstance(m, nn.Linear)]
    others = layers_of({key: state[key] for key in state if key not in own})
    if not (dense and (unfit := misfits(own, state)) and any(e.main.ndim == 2 for e in others)):
        return
    name, last = dense[-1]
    if all(key.partition(".")[0] == name.partition(".")[0] for key in unfit):
        both_poolings = any(layer.main.shape == (2 * last.in_features,) for layer in others)
        kind = (
            "two poolings and batch norms, as fastai builds it" if both_poolings else "other layers"
        )
        raise InputError(
            f"the checkpoint fits {spec} except for its head, which has {kind}. Only a chain of "
            "dense layers is rebuilt. Give --model file.py:factory, or export the model: "
            'torch.onnx.export(model.eval(), (images,), "model.onnx")'
        )
