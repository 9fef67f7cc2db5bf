"""The audited model as an attack sees it, and all that was assumed about it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor, nn

from attacks import Target
from bench.audit.request import AuditRequest
from bench.machine import check_count
from bench.models.inputs.deciding import Reader, feed
from bench.models.inputs.normalised import Normalised, with_logits
from bench.models.inputs.parsing import parse_shape
from bench.models.network import Network, Task
from bench.models.sources import load_network, public
from bench.models.starts import base_for, initial_for

MOST_RESIZE = 1024


@dataclass(frozen=True)
class AuditedModel:
    """`transform` is its library's own way from a Pillow image to C×H×W pixels in [0, 1].

    It is None if there is no such way at this shape. `rescaled_transform` is then the library's
    way brought to this shape, if it has one. `task` is None unless the model's files state it.
    """

    target: Target
    mean: Tensor
    std: Tensor
    class_names: list[str]
    assumptions: list[str]
    sha256: str
    transform: Reader | None = None
    rescaled_transform: Reader | None = field(default=None, repr=False)
    outputs: int = 0
    task: Task | None = None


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


def _of_outputs(model: Normalised, outputs: int) -> list[str]:
    chosen, squash = model.logits.output, model.logits.squash
    notes = [f"Of its outputs, {chosen!r} was taken for the logits."] * (
        chosen not in ("", "logits")
    )
    notes += [f"Its last {squash} was removed."] * bool(squash)
    return [*notes, f"It gives {outputs} value(s) for an image, and it ran in eval mode."]


def load_audited(request: AuditRequest) -> AuditedModel:
    check_count("resize", request.resize, MOST_RESIZE)
    shape = None if request.input_shape is None else parse_shape(request.input_shape)
    seen = (shape[0] if shape else 3, request.resize, request.resize) if request.resize else shape
    network = load_network(request.weights, request.model, request.key, request.base, seen)
    sha256 = sha256_of(network.files) if network.files else _tensors_sha256(network.module)
    notes, source, base, initial = list(network.notes), None, None, None
    if network.base or request.base is not None:
        source = Network(network.base) if network.base else public(request.base, seen)
        base, note = base_for(network.module, source)
        notes.append(note)
    if request.initial is not None:
        initial, note = initial_for(network.module, public(request.initial, seen))
        notes.append(note)

    fed = feed(request, network, source if isinstance(source, Network) else None, shape)
    feeding, outputs = with_logits(network.module, fed.feeding, fed.shape, request.output)
    model, start, origin = (
        None if module is None else Normalised(module, feeding).to(request.device)
        for module in (network.module, initial, base)
    )
    assert model is not None
    target = Target(model.requires_grad_(False), fed.shape, (0.0, 1.0), max(2, outputs), 1)
    return AuditedModel(
        replace(target, initial_model=start, base_model=origin),
        feeding.mean,
        feeding.std,
        network.class_names if len(network.class_names) == target.num_classes else [],
        notes + _of_outputs(model, outputs) + fed.notes,
        sha256,
        fed.transform,
        fed.rescaled_transform,
        outputs,
        network.task,
    )
