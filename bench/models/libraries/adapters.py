"""An adapter that peft saved, worked into the weights of its base."""

import copy
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.heads import replace_head, resize_heads
from bench.models.checkpoints.reading import State, read_json
from bench.models.checkpoints.renaming import current_names
from bench.models.libraries.huggingface import processor_in, using
from bench.models.network import Network

ADAPTED = "base_model.model."
SAVE_THE_HEAD = 'peft saves a new head only if you set modules_to_save=["classifier"]'


def named_base(folder: Path) -> str | Path:
    """Return the base that the adapter names. That is a stranger's text, and never names code."""
    name = read_json(folder / "adapter_config.json").get("base_model_name_or_path")
    if not isinstance(name, str) or not name:
        raise InputError(f"{folder} is an adapter that does not name its base; give --base")
    if ":" in name:
        raise InputError(f"{folder} names its base as {name!r}; give --base")
    return next(filter(Path.is_dir, (Path(name), folder / name)), f"hf:{name}")


def _retargeted(settings: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Spell out each adapted layer in a LoRA's settings, under the name that it has today."""
    layers = {
        old.partition(".lora_")[0]: new.partition(".lora_")[0]
        for old, new in names.items()
        if ".lora_" in old
    }
    if all(old == new for old, new in layers.items()):
        return settings
    patterns = {
        option: {
            new: value
            for pattern, value in reversed((settings.get(option) or {}).items())
            for old, new in layers.items()
            if re.fullmatch(rf"(.*\.)?({pattern})", old)
        }
        for option in ("rank_pattern", "alpha_pattern")
    }
    chosen = {"layers_to_transform": None, "layers_pattern": None}
    return settings | patterns | chosen | {"target_modules": sorted(layers.values())}


def _with_saved_head(model: nn.Module, state: State) -> tuple[State, list[str]]:
    """Give the model a head of the shape that the adapter saved. Return its state, and notes."""
    resize_heads(model, state)
    whole = {key: tensor for key, tensor in state.items() if ".lora_" not in key}
    tops = {key.partition(".")[0] for key in whole} & set(list(dict(model.named_children()))[-1:])
    body = {k: v for k, v in model.state_dict().items() if k.partition(".")[0] not in tops}
    head = {key: tensor for key, tensor in whole.items() if key.partition(".")[0] in tops}
    fitted, notes = replace_head(model, body | head)
    rest = {key: tensor for key, tensor in state.items() if key not in head}
    return rest | {key: tensor for key, tensor in fitted.items() if key not in body}, notes


def merged(folder: Path, saved: State, base: Network) -> Network:
    """Return the base with the adapter's weights worked in."""
    settings = read_json(folder / "adapter_config.json")
    if settings.get("megatron_config"):
        raise InputError(f"{folder} names a Megatron module to import, and no such code is run")
    with using("peft", folder):
        import peft

        model: Any = copy.deepcopy(base.module)
        names = current_names(model, [key.removeprefix(ADAPTED) for key in saved])
        state = dict(zip(names.values(), saved.values(), strict=True))
        if lost := [key for key in base.absent if key not in state]:
            tops = {key.partition(".")[0] for key in state if ".lora_" not in key}
            if lost[0].partition(".")[0] not in tops:
                raise InputError(
                    f"the head is missing: neither {folder} nor its base has {lost[0]}. "
                    + SAVE_THE_HEAD
                )
        state, notes = _with_saved_head(model, state)
        settings = _retargeted(settings, names)
        settings |= {"auto_mapping": None, "base_model_name_or_path": None, "task_type": None}
        adapted = peft.get_peft_model(model, peft.PeftConfig.from_peft_type(**settings))
        report = peft.set_peft_model_state_dict(adapted, {ADAPTED + k: v for k, v in state.items()})
        if unfit := [*report.unexpected_keys, *(k for k in report.missing_keys if ".default" in k)]:
            raise InputError(f"the adapter does not fit its base: {', '.join(unfit[:3])}")
        module = adapted.merge_and_unload().eval()
    notes.append(f"The {settings.get('peft_type')} adapter was merged into its base.")
    if settings.get("modules_to_save"):
        base = replace(base, class_names=[], task=None)
    else:
        notes.append(f"Its head is the base's own: {SAVE_THE_HEAD}.")
    own = processor_in(folder, getattr(getattr(module, "config", None), "model_type", ""))
    preprocessor = own or base.preprocessor
    return replace(base, module=module, notes=notes, preprocessor=preprocessor, base=base.module)
