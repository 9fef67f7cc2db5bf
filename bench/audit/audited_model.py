"""The audited model as an attack sees it, and all that was assumed about it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from attacks import Target
from bench.audit.inputs import Normalised, count_classes, parse_shape, parse_values
from bench.audit.loading.network import Network
from bench.audit.loading.sources import load_network, public
from bench.audit.loading.starts import base_for, initial_for
from bench.audit.request import AuditRequest
from bench.errors import InputError
from bench.planning.request import check_count

MOST_RESIZE = 1024


@dataclass(frozen=True)
class AuditedModel:
    target: Target
    mean: Tensor
    std: Tensor
    class_names: list[str]
    assumptions: list[str]
    sha256: str


def sha256_of(files: Iterable[Path]) -> str:
    """Of one file, its own. Of several, that of their sorted hashes, a line each."""
    hashes = []
    for path in files:
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    lines = "".join(f"{each}\n" for each in sorted(hashes))
    return hashes[0] if len(hashes) == 1 else hashlib.sha256(lines.encode()).hexdigest()


def _tensors_sha256(module: nn.Module) -> str:
    total = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        total.update(name.encode() + tensor.cpu().numpy().tobytes())
    return total.hexdigest()


def _told(values: Tensor) -> str:
    return ", ".join(f"{v:.4g}" for v in values.flatten()) if values.numel() < 4 else "an image"


def load_audited(request: AuditRequest) -> AuditedModel:
    check_count("resize", request.resize, MOST_RESIZE)
    shape = None if request.input_shape is None else parse_shape(request.input_shape)
    size = request.resize or (shape and shape[1]) or None
    seen = (shape[0], request.resize, request.resize) if shape and request.resize else shape
    network = load_network(request.weights, request.model, request.key, request.base, size, seen)
    notes, config, base, initial = list(network.notes), network.config, None, None
    if network.base or request.base is not None:
        source = Network(network.base) if network.base else public(request.base, size, seen)
        base, note = base_for(network.module, source)
        notes.append(note)
        if isinstance(source, Network):
            config = {k: v for k, v in source.config.items() if k != "label_names"} | config
    if request.initial is not None:
        initial, note = initial_for(network.module, public(request.initial, size, seen))
        notes.append(note)

    if not (shape or config.get("input_size")):
        raise InputError("the model has no configuration that gives its input; give --input-shape")
    configured = [] if shape else ["shape"]
    shape = shape or parse_shape(
        (config["input_size"][0], size, size) if size else config["input_size"]
    )
    values = []
    for name, given, plain in (("mean", request.mean, 0), ("std", request.std, 1)):
        own = config.get(name) if len(config.get("mean", ())) == shape[0] else None
        configured += [name] * (given is None and own is not None)
        values.append(parse_values(f"--{name}", (own or plain) if given is None else given, shape))
    mean, std = values

    def wrapped(module: nn.Module | None) -> nn.Module | None:
        return None if module is None else Normalised(module, mean, std, request.resize).eval()

    model = Normalised(network.module, mean, std, request.resize).eval()
    classes = count_classes(model, shape)
    notes += [
        f"It tells {classes} classes apart, its outputs are logits, and it ran in eval mode.",
        f"Inputs are {'x'.join(map(str, shape))} pixels in [0, 1], less a mean of {_told(mean)}, "
        f"over a deviation of {_told(std)}"
        + f", enlarged to {request.resize} pixels" * bool(request.resize)
        + ". If training used others (--mean, --std), the candidates are wrong or tinted.",
    ]
    notes += [f"From the model's own configuration: {', '.join(configured)}."] * bool(configured)
    sha256 = sha256_of(network.files) if network.files else _tensors_sha256(network.module)
    start, origin = (each and each.to(request.device) for each in map(wrapped, (initial, base)))
    model.to(request.device).requires_grad_(False)
    target = Target(model, shape, (0.0, 1.0), classes, 1, initial_model=start, base_model=origin)
    names = [str(name) for name in config.get("label_names", ())]
    return AuditedModel(target, mean, std, names if len(names) == classes else [], notes, sha256)
