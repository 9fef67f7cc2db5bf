"""Which kind of source the weights and their base are, and so what loads them."""

import contextlib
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
from bench.models.libraries import adapters, huggingface, live_adapters
from bench.models.libraries.zoo import ZOOS, Shape, architecture, from_timm, timm_preprocessor
from bench.models.network import Network
from bench.models.onnx.reading import onnx_network
from bench.models.preprocessing import measure_preprocessing
from bench.models.spec import ModelSpec
from bench.models.user_code import names_code


def _in_floats(checkpoint: Checkpoint) -> Checkpoint:
    return in_float32(dequantised(checkpoint))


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
    """Copy a live module, with any adapter merged."""
    note = "The model is a copy of a live module."
    if live_adapters.has_adapter(module):
        module, note = live_adapters.merged_copy(module), "The adapter was merged into its base."
    return replace(_with_library_config(plain_copy(module)), notes=[note])


def _with_adapters_base(network: Network, module: nn.Module, shape: Shape) -> Network:
    """Give a merged peft `module` its base: the one under its adapter, or else that one's files."""
    if (base := live_adapters.base_copy(module)) is not None:
        return replace(network, base=plain_copy(base))
    core: Any = network.core
    if not (folder := hasattr(core, "config") and huggingface.origin(core)):
        raise InputError(
            "the layers under the adapter are no longer the base's: it trained some of them, or "
            "began by splitting them, as PiSSA and OLoRA do. Give the public model as --base"
        )
    public = load_start(folder, shape)
    assert isinstance(public, Network)
    note = f"The base was read again from {core.config.name_or_path}."
    notes = [*network.notes, note]
    return replace(network, notes=notes, base=public.module, base_name=core.config.name_or_path)


def _from_module(module: nn.Module, spec: ModelSpec, shape: Shape) -> Network:
    check_parameters(sum(parameter.numel() for parameter in module.parameters()))
    network = _copy_live(module)
    if spec.base is None and live_adapters.has_adapter(module):
        return _with_adapters_base(network, module, shape)
    return network


def _build_named(spec: str, shape: Shape, state: State | None, saved: dict[str, Any]) -> Network:
    """Build a named architecture with this state or, given none, with its public weights."""
    network = architecture(spec, shape, state, saved)
    if not spec.startswith(ZOOS):
        network = _with_library_config(network.module)
    if state is None:
        return network
    found = filled(network.module, state, f"--model {spec}", spec.startswith(ZOOS))
    notes = [f"The model is {Path(spec).name}.", *network.notes, *found.notes]
    return replace(network, module=found.module, notes=notes, unused=found.unused)


def _from_onnx(path: Path, shape: Shape) -> Network:
    """Read a graph, with the processor and the class names that were exported beside it."""
    folder = path.parent
    if folder.resolve().name == "onnx" and not _read_config(folder):  # as on Hugging Face's hub
        folder = folder.resolve().parent
    config = _read_config(folder)
    preprocessor = huggingface.processor_in(folder, config.get("model_type", ""))
    if "input_size" in config.get("pretrained_cfg", {}):
        preprocessor = timm_preprocessor(config["pretrained_cfg"], saved=True)
    channels, usual = config.get("num_channels", 3), None
    with contextlib.suppress(InputError):  # it is reported if the flags do not replace it
        if preprocessor and (sides := measure_preprocessing(preprocessor, channels).sides):
            usual = channels, *sides
    network = onnx_network(path, shape, usual)
    return replace(
        network,
        preprocessor=None if network.takes_bytes else preprocessor,
        channels=network.channels if network.sides else channels,
        class_names=huggingface.class_names(config.get("id2label") or {}),
        task=huggingface.TASKS.get(config.get("problem_type")),
    )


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
        return _from_onnx(path, shape)
    state, config = folded(_in_floats(read_checkpoint(path)).state), _read_config(path)
    if "model_type" in config:
        return huggingface.classifier(path, config, state, whole=False)
    if "architecture" in config:
        return _build_named(f"timm:{config['architecture']}", None, state, config)
    return state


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


def _from_state(
    spec: ModelSpec, path: Path, checkpoint: Checkpoint, state: State, shape: Shape
) -> Network:
    """Build the architecture that the flags, the files or the shapes give, with this state."""
    config = _read_config(path) or checkpoint.settings
    name = _architecture_name(spec, config)
    if name and _has_config(name):
        return _build_from_config(name, folded(state), shape)
    if name:
        network = _build_named(name, shape, state, config)
        own = path.is_dir() and huggingface.processor_in(path, config.get("model_type", ""))
        return replace(network, preprocessor=own or network.preprocessor)
    if "model_type" in config:
        return huggingface.classifier(path, config, folded(state))
    if shape is None:
        raise InputError("give --input-shape for a plain MLP, and --model for any other network")
    return plain_mlp(folded(state), checkpoint.ordered, shape)


def _from_adapter(spec: ModelSpec, path: Path, checkpoint: Checkpoint, shape: Shape) -> Network:
    """Merge a saved adapter into the layers that were saved with it, or else into its base."""
    settings = adapters.settings_of(path, checkpoint)
    adapter, plain = adapters.parted(path, checkpoint.state, settings)
    whole, notes = adapters.holds_base(checkpoint.state), []
    base = spec.base or _architecture_name(spec, _read_config(path))
    if base is None or whole and spec.base is None and settings.get("base_model_name_or_path"):
        base = adapters.named_base(path, settings)
        notes.append(f"The base is the one that the adapter names, {base}.")
    if whole and not notes:
        network = _from_state(spec, path, checkpoint, plain, shape)
    elif not isinstance(public := load_start(base, shape), Network):
        raise InputError("an adapter's --base must be hf:NAME, timm:NAME or a Hugging Face folder")
    elif whole:
        network = _from_state(replace(spec, base=base), path, checkpoint, plain, shape)
        network = replace(network, base=public.module)
    else:
        network = adapters.with_saved_layers(path, public, plain, settings)
    network = adapters.merged(path, network, adapter, settings, whole)
    return replace(network, notes=notes + network.notes, base_name=str(base) if notes else None)


def load_network(spec: ModelSpec, shape: Shape) -> Network:
    """Load the spec's weights, with whichever library or reader they need."""
    if isinstance(spec.weights, nn.Module):
        return _from_module(spec.weights, spec, shape)
    path, notes = find_model(Path(spec.weights))
    if path.suffix.lower() == ".onnx":
        network = _from_onnx(path, shape)
        return replace(network, notes=notes + network.notes)
    path = path if spec.model else describing_folder(path)
    checkpoint = read_checkpoint(path, spec.key)
    check_parameters(sum(tensor.numel() for tensor in checkpoint.state.values()))
    checkpoint = _in_floats(checkpoint)
    state = checkpoint.state
    saved_by_peft = (path / adapters.CONFIG).exists()
    if saved_by_peft or adapters.holds_adapter(state) and not names_code(spec.model):
        network = _from_adapter(spec, path, checkpoint, shape)
    else:
        network = _from_state(spec, path, checkpoint, state, shape)
    if live_adapters.has_adapter(network.module):  # the user's function built it
        found = _from_module(network.module, spec, shape)
        network = replace(found, notes=network.notes + found.notes, unused=network.unused)
    notes += checkpoint.notes
    if folded(state).keys() != state.keys():
        notes.append("Normalised or pruned weights were worked out from their parts.")
    notes += network.notes
    return replace(network, notes=notes, files=checkpoint.files, sets=checkpoint.sets)
