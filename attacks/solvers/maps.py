"""`feature-maps` from end to end: choose the layers, read their maps, and invert them."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attacks.equation.margins import predicted
from attacks.interface import NotApplicable, Reconstruction, Target
from attacks.network.gates import Stop, run
from attacks.network.map_layers import MapLayer, find_map_layers, is_bottleneck
from attacks.network.midway import during_training
from attacks.network.structure import smooth_noise
from attacks.numerics.descent import minimise
from attacks.priors.edges import TotalVariation
from attacks.priors.prior import Prior
from attacks.priors.spectrum import Canvas
from attacks.solvers.case import Case
from attacks.stages.first_maps import capacity, first_maps, seen_by_taps
from attacks.stages.invert_maps import Equations, SoftNetwork, likeness
from attacks.stages.walk import walk
from attacks.start.decay import decayed

PROBES = 12
UNCHANGED = 1e-6  # a relative change that is only rounding
BOUNDED = 5.0  # Adam's changes have a lower kurtosis than this, and SGD's a far higher one
EASY, HARD = 0.4, 0.8  # loads at which maps are read well, and still worth reading if larger
LOWER, FILLED = 2, 0.7  # layers under the lowest reading that are fitted, if patches fill no more
STEPS, FITTING, STEP = 250, 0.6, 0.06
PRIOR = 3.0 * TotalVariation()
MOST_WORK = 30 * 64 * 64  # images times pixels that the network reads; past it the steps shorten
KEEP_EVERY = 20


def _layers(target: Target, probes: Tensor) -> tuple[nn.Module, list[MapLayer], bool]:
    assert target.base_model
    network, centred = during_training(target.model, target.base_model)
    start = decayed(target.model, target.base_model)[0]
    changes: dict[nn.Module, Tensor] = {}
    for name, conv in network.named_modules():
        if isinstance(conv, nn.Conv2d) and conv.groups == 1 and type(conv.padding) is tuple:
            now, then = (each.get_parameter(f"{name}.weight") for each in (target.model, start))
            if (now - then).norm() > UNCHANGED * now.norm():
                changes[conv] = (now - then).detach()
    layers = find_map_layers(network, changes, probes) if changes else []
    if max(map(capacity, layers), default=0) < 2:
        raise NotApplicable("fine-tuning changed no wide convolution that reads a ReLU's maps")
    return network, layers, centred


def _climb(
    network: nn.Module, x: Tensor, layers: list[MapLayer], maps: Tensor
) -> tuple[int, Tensor]:
    """How many layers up the first one's block ends, and the maps there: δ must start at an end."""
    ends = (i for i, s in enumerate(layers[:2]) if is_bottleneck(network, x[:1], s.readers[0].cut))
    if not (up := next(ends, 0)):
        return 0, maps
    size, found = layers[0].typical.flatten(1).norm(dim=1).mean(), []

    def relu(k: int, z: Tensor) -> Tensor:
        if k == layers[up].relu:
            found.append(z.clamp(0))
            raise Stop
        return size * F.normalize(maps.flatten(1)).view_as(z) if k == layers[0].relu else z.clamp(0)

    run(network, x, relu)
    return up, found[0]


def _lowest(layers: list[MapLayer], top: int, count: int) -> int:
    """The last layer on the way down whose maps can be read."""
    for low in range(top, 0, -1):
        below = layers[low - 1]
        worth_more = below.shape[1] > layers[low].shape[1] or below.readers[0].change.shape[2] == 1
        if below.load(count) > (HARD if worth_more else EASY):
            return low
    return 0


@torch.no_grad()
def solve(case: Case, prior: Prior = PRIOR) -> Reconstruction:
    options, target = case.options, case.target
    target = replace(target, base_model=target.base_model or target.initial_model)
    if target.base_model is None or len(target.input_shape) != 3:
        raise NotApplicable("the model was not fine-tuned from a known base")
    probes = smooth_noise(target, PROBES, 8)
    network, layers, centred = _layers(target, probes)
    top = max(range(len(layers)), key=lambda index: capacity(layers[index]))
    reader = layers[top].readers[0]
    unit = reader.change / reader.change.square().mean().sqrt()
    adaptive = bool(unit.pow(4).mean() < BOUNDED)
    change = seen_by_taps(reader) if adaptive else reader.change
    maps, gap = first_maps(layers[top], change, centred, target.max_candidates)
    count = len(maps)
    x = probes[torch.arange(count, device=target.device) % PROBES]
    up, maps = _climb(network, x, layers[top:], maps)
    low = _lowest(layers, top + up, count)
    path = layers[low : top + up + 1][::-1]
    stages = zip(
        target.steps(len(path), 0, 0.1), walk(network, x, path, maps, adaptive), strict=True
    )
    readings = [reading for _, reading in stages][::-1][:2]

    canvas = Canvas(0.02 * torch.randn(count, *target.input_shape, device=target.device))
    soft, judges = SoftNetwork(network, probes), [likeness(r, adaptive) for r in readings]
    easy = layers[low].load(count) <= EASY and not adaptive
    shares = F.normalize(x.new_tensor([1, 0.25 if easy else 1][: len(readings)]), 1, 0)
    facts: dict[str, float] = {
        "images": count,
        "gap": gap,
        "adam": adaptive,
        "batch statistics": centred,
    }

    def cosines(images: Tensor) -> Tensor:
        found = soft.maps(images, [reading.layer for reading in readings])
        return torch.stack([judge(each) for judge, each in zip(judges, found, strict=True)])

    @torch.no_grad()
    def so_far() -> Reconstruction:
        images = canvas.images()
        sure, order = cosines(images).mean(0).clamp(0, 1).sort(descending=True)
        labels = predicted(target.model(images[order]))
        return Reconstruction(images[order], labels, diagnostics=facts, confidence=sure)

    def descend(loss: Callable[[int], Tensor], rate: float, steps: int, *span: float) -> None:
        def kept(step: int) -> Tensor:
            if step % KEEP_EVERY == KEEP_EVERY - 1:
                target.keep(so_far())
            return loss(step)

        minimise(kept, [(canvas.white, rate)], target.steps(steps, *span), steps)

    def matching(step: int) -> Tensor:
        images = canvas.images()
        # Smoothing starts from nothing, or it would hold the images at their flat start.
        rough = min(1, 2 * step / steps) * prior(images).sum()
        return (shares @ (1.001 - cosines(images)).log()).sum() + rough

    def fitting(step: int) -> Tensor:
        images = canvas.images()
        return equations.loss(images, step) + prior(images).sum()

    detail = min(1.6, max(1, math.prod(target.input_shape[1:]) / 1024))
    work = count * 16 * layers[0].shape[1] * layers[0].shape[2]
    steps = options.main_steps(round(STEPS * detail * min(1, math.sqrt(MOST_WORK / work))))
    descend(matching, STEP, steps, 0.1, 1 if adaptive else 0.55)
    if not adaptive:
        first = readings[0 if easy else -1]
        under = layers[: layers.index(first.layer)][-LOWER:]
        room = [(layer, FILLED * layer.readers[0].change[0].numel()) for layer in under]
        lower = [layer for layer, most in room if count * layer.readers[0].places < most]
        equations = Equations(soft, first, lower)
        descend(fitting, STEP / 2, max(1, round(FITTING * steps)), 0.55, 1)
    return so_far()
