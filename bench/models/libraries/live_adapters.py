"""A module that holds peft's adapters: merged for the audit, and unloaded to give its base."""

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from bench.models.libraries.adapters import SPLITTING_STARTS


def _is_tuner(module: nn.Module) -> bool:
    """Whether this is a peft model, or a layer that peft has put into another model."""
    kind = type(module)
    layer = hasattr(kind, "get_base_layer") or hasattr(module, "original_module")
    return hasattr(module, "merge_and_unload") or layer and kind.__module__.startswith("peft.")


def has_adapter(module: nn.Module) -> bool:
    return any(map(_is_tuner, module.modules()))


def _replaced(module: nn.Module, plain: Callable[[Any], nn.Module]) -> nn.Module:
    """Put `plain(model)` in the place of each peft model or layer, at any depth."""
    if _is_tuner(module):
        return plain(module)
    for name, child in module.named_children():
        setattr(module, name, _replaced(child, plain))
    return module


def _merged(model: Any) -> nn.Module:
    if hasattr(model, "merge_and_unload"):
        return model.merge_and_unload()
    if hasattr(model, "unload_and_optionally_merge_module"):  # a saved head, or an attention
        return model.unload_and_optionally_merge_module(True, False, None)
    model.merge()
    return model.get_base_layer()


def merged_copy(module: nn.Module) -> nn.Module:
    """Copy the module with its adapters merged. In 16 bits, merging would round them away."""
    return _replaced(copy.deepcopy(module).cpu().float(), _merged)


def _unloaded(model: Any) -> nn.Module:
    if not hasattr(model, "merge_and_unload"):
        if hasattr(model, "original_module"):
            return model.original_module
        if model.merged:
            model.unmerge()
        return model.get_base_layer()
    model.unmerge_adapter()
    for wrapper in model.modules():  # unloading would keep a trained head
        if isinstance(trained := getattr(wrapper, "modules_to_save", None), nn.ModuleDict):
            trained.update(dict.fromkeys(trained, wrapper.original_module))
    return model.unload()


def base_copy(module: nn.Module) -> nn.Module | None:
    """Copy the base that lies under the adapters, unless it is no longer what it was."""
    for model in module.modules():
        for config in getattr(model, "peft_config", {}).values():
            split = SPLITTING_STARTS.match(str(getattr(config, "init_lora_weights", "")))
            if split or getattr(config, "bias", "none") != "none":
                return None
    memo: dict[int, Any] = {}
    base = _replaced(copy.deepcopy(module, memo).cpu().float(), _unloaded)
    trained = {
        id(memo[id(parameter)]) for parameter in module.parameters() if parameter.requires_grad
    }
    return None if any(id(parameter) in trained for parameter in base.parameters()) else base
