"""The weights that a layer really uses, where they are stored as parts or in 8 bits."""

import copy
import re
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from bench.errors import InputError
from bench.models.checkpoints.reading import Checkpoint, State

SCALES = {  # what libraries call a quantised weight's scale, and what that is divided by
    "weight_scale": 1,
    "weight_scale_inv": 1,
    "weight_scales": 1,
    "weight.scale": 1,
    "scale_weight": 1,
    "scales": 1,
    "scale": 1,
    "SCB": 127,
}
ZEROS = ("weight_zero_point", "weight.zero_point", "zero_point")
NEWER_NAMES = {"original0": "g", "original1": "v", "original": "orig", "0._u": "u", "0._v": "v"}
PARAMETRIZED = re.compile(r"parametrizations\.(\w+)\.(original[01]?|0\._[uv])$")


def _by_row(name: str, factor: Tensor, weight: Tensor) -> Tensor:
    """Shape a scale or a zero point so that it applies to the rows of the weight."""
    if factor.numel() == 1 or factor.shape == weight.shape[:1]:
        return factor.float().reshape(-1, *[1] * (weight.ndim - 1))
    if factor.ndim == weight.ndim and all(
        a in (1, b) for a, b in zip(factor.shape, weight.shape, strict=True)
    ):
        return factor.float()
    raise InputError(f"{name} is quantised in blocks, which is not read; save it in floats")


def dequantised(checkpoint: Checkpoint) -> Checkpoint:
    """Turn weights in 8 bits into floats, by the scales that are stored with them."""
    state, done = dict(checkpoint.state), []
    for name, tensor in checkpoint.state.items():
        layer = name.removesuffix("weight")
        if tensor.is_quantized:
            state[name] = tensor.dequantize()
            for part in ("scale", "zero_point"):  # of the layer's outputs
                state.pop(layer + part, None)
        elif layer != name and tensor.ndim > 1 and tensor.element_size() == 1:
            scales = (key for key in SCALES if layer + key in state)
            if key := next(scales, None):
                zeros = [state.pop(layer + each) for each in ZEROS if layer + each in state]
                values = tensor.float() - (_by_row(name, zeros[0], tensor) if zeros else 0)
                state[name] = values * _by_row(name, state.pop(layer + key), tensor) / SCALES[key]
                state.pop(layer + "input_scale", None)
            elif tensor.is_floating_point() and not any("scale" in key for key in state):
                continue
            else:
                raise InputError(f"{name} is quantised to {tensor.dtype}, with no {name}_scale")
        else:
            continue
        done.append(name)
    if not done:
        return checkpoint
    note = f"{len(done)} quantised weight(s), such as {done[:1]}, were multiplied by their scales."
    return replace(checkpoint, state=state, notes=[*checkpoint.notes, note])


def folded(state: State) -> State:
    """Work weight normalisation, spectral normalisation and pruning masks into the weights."""
    parts = {PARAMETRIZED.sub(lambda m: f"{m[1]}_{NEWER_NAMES[m[2]]}", k): k for k in state}
    whole: State = {}
    used: set[str] = set()
    for key, stored in parts.items():
        name, _, kind = key.rpartition("_")
        has = {k: parts[f"{name}_{k}"] for k in ("g", "mask", "u", "v") if f"{name}_{k}" in parts}
        tensor, other = state[stored], {k: state[its] for k, its in has.items()}
        if kind == "v" and "g" in has:
            sizes = other["g"].shape or [1] * tensor.ndim
            axes = [axis for axis, size in enumerate(sizes) if size == 1]
            tensor = other["g"] * tensor / torch.linalg.vector_norm(tensor, dim=axes, keepdim=True)
        elif kind == "orig" and "mask" in has:
            tensor = tensor * other["mask"]
        elif kind == "orig" and {"u", "v"} <= has.keys():
            tensor = tensor / (other["u"] @ tensor.flatten(1) @ other["v"])
        else:
            name, has = stored, {}
        whole[name] = tensor
        used.update(has.values())
    return {name: tensor for name, tensor in whole.items() if name not in used}


def plain_copy(model: nn.Module) -> nn.Module:
    """Copy a model to the CPU, in eval mode, with every weight as a plain parameter."""
    computed = (v for m in model.modules() for v in vars(m).values() if isinstance(v, Tensor))
    model = getattr(model, "_orig_mod", model)
    model = copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    for module in list(model.eval().modules()):
        if parametrize.is_parametrized(module):  # PyTorch's own removal would break the original
            values = {name: getattr(module, name).detach() for name in module.parametrizations}  # type: ignore
            module.__class__ = parametrize.type_before_parametrizations(module)
            del module.parametrizations
            for name, value in values.items():
                module.register_parameter(name, nn.Parameter(value))
        for number, hook in list(module._forward_pre_hooks.items()):
            if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod):
                hook.remove(module)
                del module._forward_pre_hooks[number]
    model.zero_grad()
    return model.cpu().float()
