"""A state dict seen as layers, so that two can be compared whatever their keys are called."""

import re
from collections import Counter
from dataclasses import dataclass
from os.path import commonprefix

from torch import Tensor

from bench.models.checkpoints.reading import State

PARTS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
# What training code keeps beside a network's own tensors.
BOOKKEEPING = re.compile(
    r"criteri|loss|metric|accuracy|(class|pos|sample)_?weight|n_averaged", re.I
)


@dataclass(frozen=True)
class Layer:
    """The tensors whose keys are `name` + a part. A lone one, such as a token, has the part ""."""

    name: str
    parts: State

    @property
    def main(self) -> Tensor:
        """The weight, or else the first tensor."""
        return self.parts.get("weight", next(iter(self.parts.values())))

    @property
    def kind(self) -> tuple[object, ...]:
        """What two layers must share for one to take the other's place."""
        return self.main.shape, "running_var" in self.parts, "" in self.parts

    def under(self, name: str) -> State:
        """Return the layer's tensors under another name."""
        return {name + part: tensor for part, tensor in self.parts.items()}


def layers_of(state: State) -> list[Layer]:
    found: dict[str, State] = {}
    for key, tensor in state.items():
        part = last if (last := key.rpartition(".")[2]) in PARTS else ""
        found.setdefault(key.removesuffix(part), {})[part] = tensor
    return [Layer(name, parts) for name, parts in found.items()]


def by_kind(layers: list[Layer]) -> dict[tuple[object, ...], list[Layer]]:
    groups: dict[tuple[object, ...], list[Layer]] = {}
    for layer in layers:
        groups.setdefault(layer.kind, []).append(layer)
    return groups


def misfits(own: State, state: State) -> list[str]:
    """List the model's own tensors that the state lacks, or has in another shape."""
    return [
        key
        for key, tensor in own.items()
        if not key.endswith("_tracked") and (key not in state or state[key].shape != tensor.shape)
    ]


def without_prefix(state: State) -> State:
    """Remove the prefix that all the keys share."""
    shared = "".join(commonprefix(list(state)).rpartition(".")[:2])
    return {key.removeprefix(shared): tensor for key, tensor in state.items()}


def aligned(state: State, wanted: State) -> State:
    """Move the keys under the prefix that `wanted` has. Those outside their own get a "/"."""
    votes: Counter[tuple[str, str]] = Counter({("", ""): len(state.keys() & wanted.keys())})

    def tails(key: str) -> dict[str, str]:
        cuts = [0, *(match.end() for match in re.finditer(r"\.", key))][:4]
        return {key[cut:]: key[:cut] for cut in cuts if "." in key[cut:]}

    for key in state:
        votes.update((head, "") for tail, head in tails(key).items() if head and tail in wanted)
    for key in wanted:
        votes.update(("", head) for tail, head in tails(key).items() if head and tail in state)
    old, new = max(votes, key=votes.__getitem__)
    return {new + k[len(old) :] if k.startswith(old) else f"/{k}": v for k, v in state.items()}


def renumbered(state: State, wanted: State) -> State | None:
    """Rename an architecture's children that were put into an nn.Sequential, under numbers.

    Layers of one kind keep their order. The head may differ, and its keys then get a "/".
    """
    ours = by_kind(layers_of(state))
    named: State = {}
    for layer in layers_of(wanted)[:-1]:
        if not (rest := ours.get(layer.kind)):
            return None
        given = rest.pop(0)
        last, usual = (each.name.rstrip(".").rpartition(".")[2] for each in (given, layer))
        if last != usual and not last.isdecimal():
            return None
        named |= given.under(layer.name)
    for layer in (layer for rest in ours.values() for layer in rest):
        if layer.main.ndim > 2:
            return None
        named |= layer.under(f"/{layer.name}")
    return named
