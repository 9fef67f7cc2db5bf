"""Which kind of source the weights and their base are, and so what loads them."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.effective import dequantised, folded, plain_copy
from bench.models.checkpoints.filling import filled
from bench.models.checkpoints.folders import describing_folder, find_model
from bench.models.checkpoints.mlp import plain_mlp
from bench.models.checkpoints.reading import (
    Checkpoint,
    State,
    check_parameters,
    in_float32,
    read_checkpoint,
    read_json,
)
from bench.models.libraries import adapters, huggingface
from bench.models.libraries.zoo import ZOOS, architecture, from_timm
from bench.models.network import Network
from bench.models.onnx.reading import onnx_network
from bench.models.spec import ModelSpec
from bench.models.user_code import names_code

Shape = tuple[int, ...] | None  # of what the network itself reads, if that is known


def _read_in_floats(path: Path, key: str | None = None) -> Checkpoint:
    return in_float32(dequantised(read_checkpoint(path, key)))


def _read_config(path: Path) -> dict[str, Any]:
    return read_json(path / "config.json") if (path / "config.json").is_file() else {}


def _with_library_config(module: Any) -> Network:
    """Describe a module by the timm or transformers model in it, which has a configuration."""
    for part in module.modules():
        if hasattr(getattr(part, "config", None), "id2label"):
            found = huggingface.from_transformers(part, huggingface.origin(part))
        elif (getattr(part, "pretrained_cfg", None) or {}).get("input_size"):
            found = from_timm(part)
        else:
            continue
        usual = found.preprocessor and replace(found.preprocessor, saved=False)
        return replace(found, module=module, preprocessor=usual, core=part)
    return Network(module)


def _copy_live(module: Any) -> Network:
    """Copy a live module. A peft model is merged, and its base is kept."""
    check_parameters(sum(parameter.numel() for parameter in module.parameters()))
    base, note = None, "The model is a copy of a live module."
    if hasattr(module, "merge_and_unload"):
        module, base = copy.deepcopy(module).merge_and_unload(), copy.deepcopy(module)
        for wrapper in base.modules():  # unloading would keep a trained head
            if isinstance(trained := getattr(wrapper, "modules_to_save", None), nn.ModuleDict):
                trained.update(dict.fromkeys(trained, wrapper.original_module))
        base, note = plain_copy(base.unload()), "The adapter was merged into its base."
    return replace(_with_library_config(plain_copy(module)), notes=[note], base=base)


def _build_named(spec: str, shape: Shape, state: State | None, saved: dict[str, Any]) -> Network:
    """Build a named architecture with this state or, given none, with its public weights."""
    network = architecture(spec, shape and shape[1:], state, saved)
    if not spec.startswith(ZOOS):
        network = _with_library_config(network.module)
    if state is None:
        return network
    module, notes = filled(network.module, state, f"--model {spec}", spec.startswith(ZOOS))
    notes = [f"The model is {Path(spec).name}.", *network.notes, *notes]
    return replace(network, module=module, notes=notes)


def load_start(source: Any, shape: Shape) -> Network | State:
    """Load a base or initial weights: a whole network, or from a bare file just its tensors."""
    if isinstance(source, nn.Module):
        return _copy_live(source)
    if isinstance(source, dict):
        return {name: tensor.detach().cpu() for name, tensor in folded(source).items()}
    spec = str(source)
    if spec.startswith(ZOOS) or names_code(spec):
        return _build_named(spec, shape, None, {})
    path = describing_folder(
        huggingface.download(spec[3:]) if spec.startswith("hf:") else Path(spec)
    )
    if not path.exists():
        raise InputError(f"{spec} is no file, and not timm:NAME, torchvision:NAME or hf:NAME")
    if path.suffix.lower() == ".onnx":
        return onnx_network(path, shape)
    state, config = folded(_read_in_floats(path).state), _read_config(path)
    if "model_type" in config:
        return huggingface.classifier(path, config, state, whole=False)
    if "architecture" in config:
        return _build_named(f"timm:{config['architecture']}", None, state, config)
    return state


def _merge_adapter(path: Path, state: State, base: Any, shape: Shape) -> Network:
    notes = []
    if base is None:
        base = adapters.named_base(path)
        notes = [f"The base is the one that the adapter names, {base}."]
    if not isinstance(loaded := load_start(base, shape), Network):
        raise InputError("an adapter's --base must be hf:NAME, timm:NAME or a Hugging Face folder")
    network = adapters.merged(path, state, loaded)
    return replace(network, notes=notes + network.notes)


def _build_from_config(spec: str, state: State, shape: Shape) -> Network:
    """Build the architecture of a public folder, with these weights and their own head."""
    folder = huggingface.download(spec[3:]) if spec.startswith("hf:") else Path(spec)
    if "model_type" in (config := _read_config(folder)):
        network = huggingface.classifier(folder, config, state)
    elif "architecture" in config:
        network = _build_named(f"timm:{config['architecture']}", shape, state, config)
    else:
        raise InputError(f"{spec} has no config.json of transformers or of timm")
    return replace(network, class_names=[], task=None)


def _has_config(source: Any) -> bool:
    return str(source).startswith("hf:") or Path(str(source), "config.json").is_file()


def _architecture_name(spec: ModelSpec, config: dict[str, Any]) -> str | None:
    """Return --model or, without it, what timm's configuration or the base names."""
    if spec.model or "model_type" in config:
        return spec.model
    if "architecture" in config:
        return f"timm:{config['architecture']}"
    base = spec.base
    named = isinstance(base, str | Path) and (str(base).startswith(ZOOS) or _has_config(base))
    return str(base) if named else None


def load_network(spec: ModelSpec, shape: Shape) -> Network:
    """Load the spec's weights, with whichever library or reader they need."""
    if isinstance(spec.weights, nn.Module):
        return _copy_live(spec.weights)
    path, notes = find_model(Path(spec.weights))
    if path.suffix.lower() == ".onnx":
        network = onnx_network(path, shape)
        return replace(network, notes=notes + network.notes)
    path = path if spec.model else describing_folder(path)
    checkpoint = _read_in_floats(path, spec.key)
    state, effective = checkpoint.state, folded(checkpoint.state)
    config = _read_config(path) or checkpoint.settings
    name = _architecture_name(spec, config)
    if (path / "adapter_config.json").exists():
        network = _merge_adapter(path, state, spec.base or name, shape)
    elif any("lora_A" in key for key in state) and not name:
        raise InputError(f"{path} holds a LoRA; give the folder that peft's save_pretrained wrote")
    elif name and _has_config(name):
        network = _build_from_config(name, effective, shape)
    elif name:
        network = _build_named(name, shape, state, config)
        if own := path.is_dir() and huggingface.processor_in(path, config.get("model_type", "")):
            network = replace(network, preprocessor=own)
    elif "model_type" in config:
        network = huggingface.classifier(path, config, effective)
    elif shape is None:
        raise InputError("give --input-shape for a plain MLP, and --model for any other network")
    else:
        network = plain_mlp(effective, checkpoint.ordered, shape)
    notes += checkpoint.notes
    if effective.keys() != state.keys():
        notes.append("Normalised or pruned weights were worked out from their parts.")
    return replace(network, notes=notes + network.notes, files=checkpoint.files)
