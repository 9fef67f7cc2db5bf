"""The network as it was during training, and those of its changed layers that are worth reading."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from attacks.network.start import decayed
from bench.scoring.margins import fit
from bench.scoring.membership.layer import Layer

UNCHANGED = 1e-5  # a relative change that is only rounding
PROGRESS = 0.4  # of the way from the start: more than half of the change is written early
# Past that many multiplications for a file, only the layers with the fewest places are read, up to
# this share of the changed weights. The others cost the most, and have the least room to remember.
CHEAP_MULTIPLICATIONS = 3e8
ENOUGH_WEIGHTS = 0.9
BATCH_VALUES = 2**26  # that the changed layers read and write, at once
MOST_BATCH = 128  # files
Factors = list[tuple[Tensor, Tensor]]


@contextlib.contextmanager
def _watching(modules: Iterable[Any]) -> Iterator[dict[Any, tuple[Tensor, Tensor]]]:
    seen: dict[Any, tuple[Tensor, Tensor]] = {}

    def note(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        seen[module] = inputs[0].detach(), output.requires_grad_()
        return output.clone()  # an in-place operation may follow

    with contextlib.ExitStack() as hooks, torch.enable_grad():
        for module in modules:
            hooks.enter_context(module.register_forward_hook(note))
        yield seen


def _changes(model: nn.Module, start: nn.Module) -> dict[Any, Tensor]:
    """Return the change in the weight of each layer that can be read.

    A new head's change is mostly its unknown start, so it serves only if nothing else does.
    """
    known: dict[Any, Tensor] = {}
    new: dict[Any, Tensor] = {}
    pairs: list[Any] = list(zip(model.modules(), decayed(model, start)[0].modules(), strict=True))
    for now, then in pairs:
        if isinstance(now, nn.Linear | nn.Conv2d) and getattr(now, "groups", 1) == 1:
            change = now.weight - then.weight
            if change.norm() > UNCHANGED * now.weight.norm():
                (known if then.weight.any() else new)[now] = change
    return known or new


def _affordable(places: dict[Any, int]) -> list[Any]:
    sizes = {module: module.weight.numel() for module in places}
    if sum(sizes[module] * places[module] for module in places) < CHEAP_MULTIPLICATIONS:
        return list(places)
    for most in sorted(set(places.values())):
        kept = [module for module in places if places[module] <= most]
        if sum(sizes[module] for module in kept) >= ENOUGH_WEIGHTS * sum(sizes.values()):
            break
    return kept


class Midway:
    """The network partway from its start to its end, and the `layers` of it that are read.

    `x` is one input. `batch` is how many files to pass at once.
    """

    @torch.no_grad()
    def __init__(self, model: nn.Module, start: nn.Module, x: Tensor) -> None:
        self.network = copy.deepcopy(model).requires_grad_(False)
        changes = _changes(self.network, start)
        pairs: list[Any] = list(zip(self.network.modules(), start.modules(), strict=True))
        tracked = [pair for pair in pairs if getattr(pair[0], "running_var", None) is not None]
        self.norms = [a for a, b in tracked if not torch.allclose(a.running_var, b.running_var)]
        for now, first in zip(self.network.parameters(), start.parameters(), strict=True):
            if first.any():  # or else the layer is new, and its start unknown
                now.lerp_(first, 1 - PROGRESS)

        # The second file's signal shows where in each layer's outputs a file's rows lie.
        with _watching(changes) as seen:
            second = self.network(torch.cat([x, x]))[1, 0]
            written = [output for _, output in seen.values()]
            signals = torch.autograd.grad(second, written, materialize_grads=True) if seen else ()
        places, files_first = {}, {}
        for module, signal in zip(seen, signals, strict=True):
            files_first[module] = len(signal) % 2 == 0 and not signal[: len(signal) // 2].any()
            if files_first[module] or signal.shape[1] == 2 and not signal[:, 0].any():
                places[module] = signal.numel() // len(module.weight) // 2
        self.layers = [Layer(m, changes[m], places[m], files_first[m]) for m in _affordable(places)]
        self._lay_out(x)
        values = sum(each.numel() for pair in seen.values() for each in pair) // 2
        self.batch = max(1, min(MOST_BATCH, BATCH_VALUES // max(1, values)))

    def _lay_out(self, x: Tensor) -> None:
        """Put the channels last, which is faster, unless the network's own `view` refuses."""
        try:
            self.network.to(memory_format=torch.channels_last)(torch.cat([x, x]))  # type: ignore[call-overload]
        except RuntimeError:
            for tensor in (*self.network.parameters(), *self.network.buffers()):
                tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)

    @torch.no_grad()
    def renormalise(self, batches: Iterable[Tensor]) -> None:
        """If training used each batch's statistics, measure them again for these weights."""
        for norm in self.norms:
            norm.reset_running_stats()
            norm.train().momentum = None
        for x in batches if self.norms else ():
            self.network(x)
        self.network.eval()

    def factors(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Factors]:
        """Return each label's log-odds, and each layer's input and the signal at its output."""
        with _watching(layer.module for layer in self.layers) as seen:
            fits = fit(self.network(x), labels)
        reads, written = zip(*(seen[layer.module] for layer in self.layers), strict=True)
        signals = torch.autograd.grad(fits, written, torch.ones_like(fits), materialize_grads=True)
        return fits.detach(), list(zip(reads, signals, strict=True))
