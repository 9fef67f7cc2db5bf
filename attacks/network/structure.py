"""What kind of network a module is, found by running it: never by its class or its names."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.interface import Target
from attacks.network.gates import Stop
from attacks.numerics.rowspace import row_space

TYPICAL_CONTRAST = 0.22  # an image's deviation about the mean image, as a share of the range
NARROWEST, MOST_ROWS = 10, 400  # a smaller matrix has no noise floor; more rows only cost time


def input_of(model: nn.Module, layer: nn.Module, x: Tensor) -> Tensor:
    """What `layer` reads when the model is given x. The layers after it do not run."""
    seen: list[Tensor] = []

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen.append(inputs[0])
        raise Stop

    with layer.register_forward_pre_hook(stop), contextlib.suppress(Stop):
        model(x)
    return seen[0]


@contextlib.contextmanager
def output_replaced(layer: nn.Module, output: Tensor) -> Iterator[None]:
    with layer.register_forward_hook(lambda *_: output):
        yield


def _probes(target: Target) -> Tensor:
    low, high = target.bounds
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(4, *target.input_shape, generator=generator)
    return (low + (high - low) * noise).to(target.device)


def smooth_noise(target: Target, count: int, side: int) -> Tensor:
    """Random images of side × side pixels, enlarged to the input's shape."""
    coarse = torch.rand(count, target.input_shape[0], side, side, device=target.device)
    return F.interpolate(coarse, target.input_shape[1:], mode="bilinear")


def close(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a - b).norm() <= 1e-3 * b.norm())


@torch.no_grad()
def _calls(target: Target) -> list[tuple[nn.Module, Tensor]]:
    """The dense and convolutional layers in the order they run, each with what it read."""
    calls: list[tuple[nn.Module, Tensor]] = []
    with contextlib.ExitStack() as hooks:
        for module in target.model.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                hook = module.register_forward_pre_hook(
                    lambda m, x: calls.append((m, x[0].clone()))
                )
                hooks.enter_context(hook)
        target.model(_probes(target))
    return calls


def only_dense(target: Target) -> bool:
    """Whether every parameter belongs to a dense layer that runs once, on one vector a sample."""
    calls = _calls(target)
    own = [id(p) for layer, _ in calls for p in layer.parameters()]
    whole = sorted(own) == sorted(map(id, target.model.parameters()))
    return whole and all(read.ndim == 2 for _, read in calls)


@dataclass(frozen=True)
class Normalisation:
    """The first layer reads (x − center) · gain, value by value. Both have the input's shape."""

    center: Tensor
    gain: Tensor


@torch.no_grad()
def normalisation(target: Target) -> Normalisation | None:
    calls, probes = _calls(target), _probes(target)
    if not calls or calls[0][1].numel() != probes.numel():
        return None
    layer, read = calls[0]
    ends = torch.stack([torch.zeros_like(probes[0]), torch.ones_like(probes[0])])
    zero, one = input_of(target.model, layer, ends).reshape(ends.shape)
    gain = one - zero
    if not (gain.all() and close(zero + gain * probes, read.reshape(probes.shape))):
        return None
    return Normalisation(-zero / gain, gain)


def typical_input(target: Target) -> Tensor:
    """The mean that the model subtracts or, if it subtracts none, the middle of the bounds."""
    found, (low, high) = normalisation(target), target.bounds
    if found and ((found.center - low).abs() > 1e-6).any():
        return found.center.clamp(low, high)
    return torch.full(target.input_shape, (low + high) / 2, device=target.device)


@dataclass(frozen=True)
class DenseLayer:
    """The first dense layer with a hidden output, and what is around it.

    `above` is the rest of the network, if that is a plain chain of ReLUs and dense layers.
    `normalisation` is set if the layer reads the pixels themselves, and not features of them.
    """

    model: nn.Module
    layer: nn.Linear
    above: list[nn.Linear] | None
    normalisation: Normalisation | None

    def features(self, x: Tensor) -> Tensor:
        if x.ndim == 4 and not self.normalisation:  # convolutions are much faster this way round
            with contextlib.suppress(RuntimeError):  # unless the model flattens with .view
                channels_last = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
                return input_of(self.model, self.layer, channels_last)
        return input_of(self.model, self.layer, x)


@torch.no_grad()
def dense_layer(target: Target) -> DenseLayer | None:
    calls = _calls(target)
    flat = [i for i, (m, read) in enumerate(calls) if isinstance(m, nn.Linear) and read.ndim == 2]
    if len(flat) < 2:
        return None
    layer, *above = (module for module, _ in calls[flat[0] :] if isinstance(module, nn.Linear))
    output = layer(calls[flat[0]][1])
    for linear in above:
        output = linear(output.relu()) if output.shape[1] == linear.in_features else output[:, :0]
    plain = close(output, target.model(_probes(target)))
    reads_pixels = normalisation(target) if flat[0] == 0 else None
    return DenseLayer(target.model, layer, above if plain else None, reads_pixels)


@torch.no_grad()
def first_flat_layer(target: Target) -> DenseLayer | None:
    """The first dense layer that reads one vector a sample, even if it gives the logits."""
    for index, (layer, read) in enumerate(_calls(target)):
        if isinstance(layer, nn.Linear) and read.ndim == 2:
            return DenseLayer(target.model, layer, None, None if index else normalisation(target))
    return None


def only_head_tuned(target: Target) -> bool:
    """Whether all that runs before the first flat dense layer is still the public base."""
    if target.base_model is None or not (head := first_flat_layer(target)):
        return False
    name = next(name for name, module in target.model.named_modules() if module is head.layer)
    with torch.no_grad():
        before = input_of(target.base_model, target.base_model.get_submodule(name), _probes(target))
        # A head may centre what it reads.
        return close(before.diff(dim=0), head.features(_probes(target)).diff(dim=0))


def looks_untrained(model: nn.Module) -> bool:
    """Whether no weight matrix has a direction that stands above the noise of a random start."""
    matrices = (p.detach().flatten(1)[:MOST_ROWS] for p in model.parameters() if p.ndim > 1)
    wide = [matrix for matrix in matrices if min(matrix.shape) >= NARROWEST]
    return bool(wide) and not any(row_space(matrix, 1).rank for matrix in wide)
