"""Keys that timm or transformers has renamed since a file was saved, by their own converters."""

import inspect
import sys
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from bench.models.checkpoints.layers import misfits
from bench.models.checkpoints.reading import State

# What timm calls the function that converts a family's older checkpoints.
TIMM_CONVERTERS = ("checkpoint_filter_fn", "_filter_fn", "_filter_torchvision_pretrained")


def _timm_converter(model: nn.Module) -> Any:
    if not type(model).__module__.startswith("timm.models."):
        return None
    import timm

    architecture = getattr(model, "pretrained_cfg", {}).get("architecture", "")
    homes = [timm.models.model_entrypoint(architecture)] if timm.is_model(architecture) else []
    files = [vars(sys.modules[each.__module__]) for each in (*homes, type(model))]
    return next((file[name] for file in files for name in TIMM_CONVERTERS if name in file), None)


@torch.enable_grad()
def converted_by_timm(model: nn.Module, state: State) -> State:
    """Convert the keys of an older timm, or of the authors' own code, if they then fit better.

    A converter may also drop or resample tensors, and the model would be another. So autograd
    follows them through it: dropped ones are kept under a "/", and a resampling is not taken.
    """
    own = model.state_dict()
    if not own.keys() - state.keys() or not (convert := _timm_converter(model)):
        return state
    inside = {key: tensor.detach() for key, tensor in state.items() if not key.startswith("/")}
    sources = {key: t.requires_grad_() for key, t in inside.items() if t.is_floating_point()}
    arguments = ({key: tensor.clone() for key, tensor in inside.items()}, model)
    takes = inspect.signature(convert).parameters
    options = {"adapt_layer_scale": True} if "adapt_layer_scale" in takes else {}  # as for DeiT III
    try:
        results = convert(*arguments[: len(takes)], **options)
        made = [tensor for tensor in results.values() if tensor.requires_grad]
        total = torch.stack([tensor.sum() for tensor in made]).sum()
        slopes = torch.autograd.grad(total, list(sources.values()), allow_unused=True)
    except Exception:  # a converter can raise anything on keys that are not its own
        return state
    dropped = [key for key, slope in zip(sources, slopes, strict=True) if slope is None]
    kept_values = sum(tensor.numel() for key, tensor in sources.items() if key not in dropped)
    if kept_values != sum(tensor.numel() for tensor in made):
        return state
    if len(misfits(own, results)) >= len(misfits(own, state)):
        return state
    beside = {
        f"/{key.lstrip('/')}": state[key] for key in state if key in dropped or key not in inside
    }
    return {key: tensor.detach() for key, tensor in results.items()} | beside


def current_names(model: nn.Module, keys: list[str]) -> dict[str, str]:
    """Map each key to its name today. The model may hold Hugging Face models at any depth."""
    names = {key: key for key in keys}
    if "transformers" not in sys.modules or not find_spec("transformers.conversion_mapping"):
        return names  # only transformers 5 renames
    from transformers import PreTrainedModel
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    layers = {name for name, _ in model.named_modules()}
    done: tuple[str, ...] = ()
    for name, module in model.named_modules():
        prefix = name and f"{name}."
        if isinstance(module, PreTrainedModel) and not prefix.startswith(done):
            done += (prefix,)
            table = get_model_conversion_mapping(module)
            rules = [rule for rule in table if isinstance(rule, WeightRenaming)]
            for key in keys:
                if key.startswith(prefix):
                    new = prefix + rename_source_key(key.removeprefix(prefix), rules, [])[0]
                    # A rule can also match a name that is already new, and spoil it.
                    names[key] = min(key, new, key=lambda each: _unknown_parts(each, layers))
    return names


def _unknown_parts(key: str, layers: set[str]) -> int:
    """Count the parts at the end of a key that name no layer of the model."""
    parts = key.split(".")
    return next(n for n in range(len(parts) + 1) if ".".join(parts[: len(parts) - n]) in layers)
