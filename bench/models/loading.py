"""Loading a user's model as an attack sees it, with all that was assumed about it."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from attacks import Target
from bench.datasets.hashing import files_sha256
from bench.datasets.labels import Task
from bench.errors import InputError
from bench.models.checkpoints.unused import check_unused, learned_beside
from bench.models.inputs.deciding import ImageReader, decide_inputs
from bench.models.inputs.logits import Logits
from bench.models.inputs.normalised import Normalised, locate_logits
from bench.models.inputs.parsing import parse_shape
from bench.models.network import Network
from bench.models.sources import load_network, load_start
from bench.models.spec import ModelSpec
from bench.models.starts import base_for, initial_for

MOST_RESIZE = 1024


@dataclass(frozen=True)
class LoadedModel:
    """A user's model, ready to attack. The target's modules take pixels in [0, 1]."""

    target: Target
    mean: Tensor
    std: Tensor
    outputs: int  # for one image
    task: Task | None  # if the model's files state it
    class_names: list[str]
    transform: ImageReader | None  # its library's own, if that gives the input's shape
    rescaled_transform: ImageReader | None  # otherwise the library's, brought to that shape
    sha256: str
    base_name: str | None  # as it was given or as an adapter names it; None for a live module
    assumptions: list[str]
    key: str  # of the set of weights that was read, in a file that has keys
    other_keys: list[str]  # of the file's sets with other values, each a value for --key
    unnamed_weights: list[str]  # places in the file with weights that no --key loads

    def denormalised(self, values: np.ndarray) -> np.ndarray:
        """Return the pixels that the model's normalisation turns into these values."""
        return values * self.std.cpu().numpy() + self.mean.cpu().numpy()


def _weights_sha256(network: Network) -> str:
    """Hash the network's files or, for a live module, its tensors."""
    if network.files:
        return files_sha256(network.files)
    total = hashlib.sha256()
    for name, tensor in network.module.state_dict().items():
        total.update(name.encode() + tensor.cpu().numpy().tobytes())
    return total.hexdigest()


def _output_notes(logits: Logits, outputs: int) -> list[str]:
    notes = []
    if logits.output not in ("", "logits"):
        notes.append(f"Of its outputs, {logits.output!r} was taken for the logits.")
    if logits.squash:
        notes.append(f"Its last {logits.squash} was removed.")
    return [*notes, f"It gives {outputs} value(s) for an image, and it ran in eval mode."]


def load_model(spec: ModelSpec, device: str = "cpu", transform: Any = None) -> LoadedModel:
    """Load the weights, and the base and the initial weights if there are any.

    If the user's `transform` ends in a normalisation, that becomes the model's.
    """
    if spec.resize is not None and not 1 <= spec.resize <= MOST_RESIZE:
        raise InputError(f"--resize must be from 1 to {MOST_RESIZE}")
    shape = None if spec.input_shape is None else parse_shape(spec.input_shape)
    inner_shape = (shape[0] if shape else 3, spec.resize, spec.resize) if spec.resize else shape
    network = load_network(spec, inner_shape)
    sha256, notes = _weights_sha256(network), list(network.notes)

    public, base, initial = None, None, None
    built_for = inner_shape or network.sides and (network.channels, *network.sides) or None
    if network.base or spec.base is not None:
        public = Network(network.base) if network.base else load_start(spec.base, built_for)
        base, note = base_for(network.module, public, certain=network.base is not None)
        notes.append(note)
    if spec.initial is not None:
        initial, note = initial_for(network.module, load_start(spec.initial, inner_shape))
        notes.append(note)

    library_base = public if isinstance(public, Network) else None
    inputs = decide_inputs(spec, network, library_base, shape, transform)
    notes += check_unused(network.unused, inputs.normalisation.mean, inputs.normalisation.std)
    output = None if spec.output is None else str(spec.output)
    logits, outputs = locate_logits(network.module, inputs.normalisation, inputs.shape, output)

    def wrapped(module: nn.Module) -> nn.Module:
        return Normalised(module, inputs.normalisation, logits).to(device)

    model = wrapped(network.module).requires_grad_(False)
    target = replace(
        Target(model, inputs.shape, (0.0, 1.0), max(2, outputs), 1),
        initial_model=None if initial is None else wrapped(initial),
        base_model=None if base is None else wrapped(base),
    )
    return LoadedModel(
        target=target,
        mean=inputs.normalisation.mean,
        std=inputs.normalisation.std,
        outputs=outputs,
        task=network.task,
        class_names=network.class_names if len(network.class_names) == target.num_classes else [],
        transform=inputs.transform,
        rescaled_transform=inputs.rescaled_transform,
        sha256=sha256,
        base_name=str(spec.base) if isinstance(spec.base, str | Path) else network.base_name,
        assumptions=notes + _output_notes(logits, outputs) + inputs.notes,
        key=network.sets.key,
        other_keys=network.sets.other_keys,
        unnamed_weights=network.sets.unnamed + learned_beside(network.unused),
    )
