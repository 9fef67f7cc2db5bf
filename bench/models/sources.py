"""Which kind of source the weights and their base are, and so what loads them."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from bench.errors import InputError
from bench.models.checkpoints.effective import baked, dequantised, folded
from bench.models.checkpoints.filling import filled
from bench.models.checkpoints.folders import described, located
from bench.models.checkpoints.mlp import plain_mlp
from bench.models.checkpoints.reading import (
    Checkpoint,
    State,
    check_size,
    in_float32,
    read_checkpoint,
    read_json,
)
from bench.models.libraries import adapters, huggingface
from bench.models.libraries.zoo import ZOOS, architecture, from_timm
from bench.models.network import Network
from bench.models.onnx.reading import onnx_network

Shape = tuple[int, ...] | None  # of what the network itself reads, if that is known


def _checkpoint(path: Path, key: str | None = None) -> Checkpoint:
    return in_float32(dequantised(read_checkpoint(path, key)))


def _settings(path: Path) -> dict[str, Any]:
    return read_json(path / "config.json") if (path / "config.json").is_file() else {}


def _known_to_its_library(module: Any) -> Network:
    """A model of timm or of transformers carries its configuration, even inside a wrapper."""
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


def _live(module: Any) -> Network:
    check_size(sum(parameter.numel() for parameter in module.parameters()))
    base, note = None, "The model is a copy of a live module."
    if hasattr(module, "merge_and_unload"):
        module, base = copy.deepcopy(module).merge_and_unload(), copy.deepcopy(module)
        for wrapper in base.modules():  # unloading would keep a trained head
            if isinstance(trained := getattr(wrapper, "modules_to_save", None), nn.ModuleDict):
                trained.update(dict.fromkeys(trained, wrapper.original_module))
        base, note = baked(base.unload()), "The adapter was merged into its base."
    return replace(_known_to_its_library(baked(module)), notes=[note], base=base)


def _built(spec: str, shape: Shape, state: State | None, saved: dict[str, Any]) -> Network:
    network = architecture(spec, shape and shape[1:], state, saved)
    if not spec.startswith(ZOOS):
        network = _known_to_its_library(network.module)
    if state is None:
        return network
    module, notes = filled(network.module, state, f"--model {spec}", spec.startswith(ZOOS))
    notes = [f"The model is {Path(spec).name}.", *network.notes, *notes]
    return replace(network, module=module, notes=notes)


def public(source: Any, shape: Shape) -> Network | State:
    """A base or a start: a whole network, or from a bare file just its tensors."""
    if isinstance(source, nn.Module):
        return _live(source)
    if isinstance(source, dict):
        return {name: tensor.detach().cpu() for name, tensor in folded(source).items()}
    spec = str(source)
    if spec.startswith(ZOOS) or spec.rpartition(":")[0].endswith(".py"):
        return _built(spec, shape, None, {})
    path = described(huggingface.download(spec[3:]) if spec.startswith("hf:") else Path(spec))
    if not path.exists():
        raise InputError(f"{spec} is no file, and not timm:NAME, torchvision:NAME or hf:NAME")
    if path.suffix.lower() == ".onnx":
        return onnx_network(path, shape)
    state, settings = folded(_checkpoint(path).state), _settings(path)
    if "model_type" in settings:
        return huggingface.classifier(path, settings, state, whole=False)
    if "architecture" in settings:
        return _built(f"timm:{settings['architecture']}", None, state, settings)
    return state


def _adapted(path: Path, state: State, base: Any, shape: Shape) -> Network:
    notes = []
    if base is None:
        base = adapters.named_base(path)
        notes = [f"The base is the one that the adapter names, {base}."]
    if not isinstance(loaded := public(base, shape), Network):
        raise InputError("an adapter's --base must be hf:NAME, timm:NAME or a Hugging Face folder")
    network = adapters.merged(path, state, loaded)
    return replace(network, notes=notes + network.notes)


def _described_by(spec: str, state: State, shape: Shape) -> Network:
    """The architecture of a public folder, with these weights and their own head."""
    folder = huggingface.download(spec[3:]) if spec.startswith("hf:") else Path(spec)
    if "model_type" in (settings := _settings(folder)):
        network = huggingface.classifier(folder, settings, state)
    elif "architecture" in settings:
        network = _built(f"timm:{settings['architecture']}", shape, state, settings)
    else:
        raise InputError(f"{spec} has no config.json of transformers or of timm")
    return replace(network, class_names=[], task=None)


def _has_settings(source: Any) -> bool:
    return str(source).startswith("hf:") or Path(str(source), "config.json").is_file()


def load_network(
    weights: Any, spec: str | None, key: str | None, base: Any, shape: Shape
) -> Network:
    if isinstance(weights, nn.Module):
        return _live(weights)
    path, notes = located(Path(weights))
    if path.suffix.lower() == ".onnx":
        network = onnx_network(path, shape)
        return replace(network, notes=notes + network.notes)
    path = path if spec else described(path)
    checkpoint = _checkpoint(path, key)
    state, effective = checkpoint.state, folded(checkpoint.state)
    settings = _settings(path) or checkpoint.settings
    named = isinstance(base, str | Path) and (str(base).startswith(ZOOS) or _has_settings(base))
    if not spec and "architecture" in settings and "model_type" not in settings:
        spec = f"timm:{settings['architecture']}"
    elif not (spec or "model_type" in settings) and named:
        spec = str(base)
    if (path / "adapter_config.json").exists():
        network = _adapted(path, state, base or spec, shape)
    elif any("lora_A" in name for name in state) and not spec:
        raise InputError(f"{path} holds a LoRA; give the folder that peft's save_pretrained wrote")
    elif spec and _has_settings(spec):
        network = _described_by(spec, effective, shape)
    elif spec:
        network = _built(spec, shape, state, settings)
        if own := path.is_dir() and huggingface.processor_in(path, settings.get("model_type", "")):
            network = replace(network, preprocessor=own)
    elif "model_type" in settings:
        network = huggingface.classifier(path, settings, effective)
    elif shape is None:
        raise InputError("give --input-shape for a plain MLP, and --model for any other network")
    else:
        network = plain_mlp(effective, checkpoint.ordered, shape)
    worked = ["Normalised or pruned weights were worked out from their parts."]
    notes += checkpoint.notes + worked * (effective.keys() != state.keys())
    return replace(network, notes=notes + network.notes, files=checkpoint.files)
