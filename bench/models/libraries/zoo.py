"""Architectures and public weights by name: timm's, torchvision's, and a user's own function."""

import ast
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import InputError, describe, unknown
from bench.models.checkpoints.reading import State, check_parameters
from bench.models.network import Network
from bench.models.preprocessing import Preprocessor, Process, Sides
from bench.models.user_code import from_file, names_code
from victims.architectures.names import known_to_timm, pretrained_in_timm

ZOOS = ("timm:", "torchvision:")
DATA_KEYS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
LOADING_OPTIONS = ("checkpoint", "pretrained", "cache_dir", "device")  # they build nothing
Options = dict[str, Any]


def builder_options(stored: Any) -> Options:
    """Keep a stranger's options for timm, except any that would make it open another file."""
    return {k: v for k, v in dict(stored or {}).items() if not k.startswith(LOADING_OPTIONS)}


def _with_options(spec: str) -> tuple[str, Options]:
    """Parse `NAME(option=value, ...)`, where each value is a Python literal."""
    name, bracket, rest = spec.partition("(")
    try:
        call: Any = ast.parse(f"build({rest if bracket else ')'}", mode="eval").body
        if call.args:
            raise ValueError
        return name.strip(), {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise InputError(f"{spec!r} must be NAME, or NAME(option=value, ...)") from None


def _stored(state: State, name: str) -> Tensor | None:
    """Find the tensor of that name, under any prefix."""
    return next((t for key, t in state.items() if f".{key}".endswith(f".{name}")), None)


def timm_preprocessor(config: dict[str, Any], saved: bool = False) -> Preprocessor:
    def build(sides: Sides | None) -> Process:
        from timm import data

        given = {"input_size": (config["input_size"][0], *sides)} if sides else {}
        return data.create_transform(**data.resolve_data_config(given, config))

    return Preprocessor("timm's transform", build, saved)


def from_timm(model: Any, saved: bool = False) -> Network:
    """Describe a model of timm by its configuration."""
    config = model.pretrained_cfg
    names = config.get("label_names") or []
    names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    channels, *sides = config["input_size"]
    preprocessor = timm_preprocessor(config, saved)
    return Network(model, [], preprocessor, channels, tuple(sides), list(map(str, names)))


def _shown_by_weights(sketch: Any, state: State) -> Iterator[tuple[str, Any]]:
    """Yield the options of timm's builder that leave a mark on the tensors."""
    first, last = (
        _stored(state, f"{layer if isinstance(layer, str) else layer[0]}.weight")
        for layer in (sketch.pretrained_cfg["first_conv"], sketch.pretrained_cfg["classifier"])
    )
    if first is not None and first.ndim > 1:
        yield "in_chans", first.shape[1]
    if last is not None and last.ndim > 1:
        yield "num_classes", len(last)
        if last.shape[1] == 2 * getattr(sketch, "head_hidden_size", 0):
            yield "global_pool", "catavgmax"
    own = sketch.state_dict()
    if "norm.weight" in own and _stored(state, "fc_norm.weight") is not None:
        yield "global_pool", "avg"
    if (places := _stored(state, "pos_embed")) is not None and "pos_embed" in own:
        if "cls_token" in own and _stored(state, "cls_token") is None:
            yield "class_token", False
        if places.ndim == 3 and (patch := getattr(sketch.patch_embed, "patch_size", None)):
            yield "img_size", math.isqrt(places.shape[1]) * patch[0]


def _timm(spec: str, sides: Sides | None, state: State | None, saved: Options) -> Network:
    """Build one of timm's models. `saved` is the config.json stored with the weights, if any."""
    import timm

    name, given = _with_options(spec)
    try:
        (known_to_timm if state else pretrained_in_timm)(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    stored = saved | saved.get("pretrained_cfg", {})
    overlay = {k: stored[k] for k in (*DATA_KEYS, "label_names") if stored.get(k) is not None}
    options = builder_options(saved.get("model_args"))
    options |= {"global_pool": saved["global_pool"]} if saved.get("global_pool") else {}
    with torch.device("meta"):
        sketch: Any = timm.create_model(name, **options | given)
    check_parameters(sum(parameter.numel() for parameter in sketch.parameters()))
    shown = dict(_shown_by_weights(sketch, state or {}))
    channels, *usual = overlay.get("input_size", sketch.pretrained_cfg["input_size"])
    if sketch.pretrained_cfg.get("fixed_input_size"):
        side = shown.pop("img_size", None)
        found = sides or (usual if "input_size" in overlay or not side else (side, side))
        size = (options | given).get("img_size", found)
        usual = [size, size] if isinstance(size, int) else list(size)
        shown["img_size"] = usual[0] if usual[0] == usual[1] else tuple(usual)
    else:
        shown.pop("img_size", None)
    options = options | shown | given
    model: Any = timm.create_model(name, pretrained=not state, **options)
    overlay["input_size"] = (options.get("in_chans", channels), *usual)
    model.pretrained_cfg = model.pretrained_cfg | overlay
    return from_timm(model, "mean" in overlay)


def _torchvision(spec: str, state: State | None) -> Network:
    from torchvision import models

    named, given = _with_options(spec)
    name, _, tag = named.partition(".")
    if name not in (known := models.list_models(models)):
        raise InputError(unknown("torchvision model", name, known).partition(" (known")[0])
    choices = models.get_model_weights(name).__members__
    if tag and tag not in choices:
        raise InputError(unknown(f"weights of {name}", tag, choices))
    weights = choices[tag or "DEFAULT"]
    check_parameters(weights.meta["num_params"])
    usual, notes = weights.transforms(), []
    options: Options = {}
    own = (usual.crop_size[0],) * 2
    if state and name in ("googlenet", "inception_v3"):
        auxiliary = any("aux1." in key or "AuxLogits." in key for key in state)
        # GoogLeNet's builder drops its auxiliary heads when it loads the public weights.
        tuned = bool(tag) or name == "inception_v3" or not auxiliary
        options = {"aux_logits": auxiliary, "transform_input": tuned, "init_weights": False}
        notes = [
            f"It was built with transform_input={(options | given)['transform_input']}. To change "
            f'that, give --model "torchvision:{name}(transform_input=...)".'
        ]
    if state and (places := _stored(state, "encoder.pos_embedding")) is not None:
        options["image_size"] = math.isqrt(places.shape[1]) * int(name.rpartition("_")[2])
        own = (options["image_size"],) * 2
    model = models.get_model(name, weights=None if state else weights, **options | given)

    def build(sides: Sides | None) -> Process:
        transform, sides = weights.transforms(), sides or own
        transform.resize_size = [round(max(sides) * usual.resize_size[0] / usual.crop_size[0])]
        transform.crop_size = list(sides)
        return transform

    return Network(model, notes, Preprocessor("torchvision's transform", build), 3, own)


def architecture(
    spec: str, sides: Sides | None, state: State | None, saved: Options | None = None
) -> Network:
    """Build a named architecture to take this state or, given none, with its public weights."""
    kind, _, name = spec.partition(":")
    if spec.startswith(ZOOS):
        try:
            if kind == "timm":
                return _timm(name, sides, state, saved or {})
            return _torchvision(name, state)
        except InputError:
            raise
        except Exception as error:  # a download can raise anything
            raise InputError(f"could not get {spec}: {describe(error)}") from None
    if not names_code(spec):
        raise InputError(
            f"{spec!r} must be file.py:factory, timm:NAME, torchvision:NAME or hf:NAME"
        )
    factory = from_file(spec, "--model")
    try:
        model = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"--model {spec} failed: {describe(error)}") from None
    if not isinstance(model, nn.Module):
        raise InputError(f"--model {spec} returned {type(model).__name__}, not an nn.Module")
    return Network(model)
