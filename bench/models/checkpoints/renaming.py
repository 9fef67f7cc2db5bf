"""Keys that transformers has renamed since a file was saved. Its own table gives the new names."""

import sys
from importlib.util import find_spec

from torch import nn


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
