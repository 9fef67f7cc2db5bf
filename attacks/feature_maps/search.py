"""Fine-tuned convolutions: find each image's feature maps, walk them down, and invert them."""

import math
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from attacks.feature_maps.fitting.equations import Equations, scaled_deltas, worth_fitting
from attacks.feature_maps.fitting.images import Painting
from attacks.feature_maps.fitting.matching import SoftNetwork
from attacks.feature_maps.fitting.sketch import leaf_maps
from attacks.feature_maps.reading.descend import Reading, climb, lowest, walk
from attacks.feature_maps.reading.grow import evolve, most_maps
from attacks.feature_maps.reading.row_space import first_maps, seen_by_taps
from attacks.feature_maps.tuning import Tuning, read_tuning
from attacks.interface import NotApplicable, Reconstruction, Target, no_candidates, part_of
from attacks.options import Effort

STEPS, MOST_WORK = 200, 100 * 16 * 16  # past so many places of the first maps, the steps shorten
MATCHING, BRIDGED = 0.3, 0.6  # of the steps: where matching ends, and a first round of fitting
EXAMPLES = 1200  # places of random pictures' maps, which show how each place looks


def _maps(options: Effort, target: Target, tuning: Tuning) -> tuple[Tensor, Tensor] | None:
    """The widest layer's maps and their agreement: from its row space, until that is full."""
    layer = tuning.layers[tuning.top]
    reader = layer.readers[0]
    change = seen_by_taps(reader) if tuning.adaptive else reader.change
    if found := first_maps(layer, change, tuning.centred):
        return found
    if change.shape[2:] != (3, 3) or reader.conv.dilation != (1, 1) or reader.places == 1:
        return None
    soft = SoftNetwork(tuning.network, tuning.probes, tuning.centred)
    _, (examples,) = leaf_maps(soft, [layer], tuning.layers[0], target.input_shape, EXAMPLES)
    return evolve(options, part_of(target, 0, 0.1), change, examples)


def _walked(target: Target, tuning: Tuning, maps: Tensor) -> list[Reading]:
    """From the top down, as far as maps can be read."""
    x = tuning.probes[torch.arange(len(maps), device=maps.device) % len(tuning.probes)]
    up, maps = climb(tuning.network, x, tuning.layers[tuning.top :], maps)
    top = tuning.top + up
    path = tuning.layers[lowest(tuning.layers, top, len(maps)) : top + 1][::-1]
    readings = walk(tuning.network, x, path, maps, tuning.adaptive)
    return [each for _, each in zip(target.steps(len(path), 0.1, 0.15), readings, strict=True)]


@torch.no_grad()
def solve(options: Effort, target: Target) -> Reconstruction:
    target.model.requires_grad_(False)
    if len(target.input_shape) != 3 or not (target.base_model or target.initial_model):
        raise NotApplicable("the model was not fine-tuned from a known base")
    if not (tuning := read_tuning(target)):
        raise NotApplicable("fine-tuning changed no wide convolution that reads a ReLU's maps")
    if not (found := _maps(options, target, tuning)):
        top = tuning.layers[tuning.top]
        most = most_maps(top.readers[0].change, top.shape[1:])
        told = f"the model holds more than the {most} images or crops that can be read at this size"
        return replace(no_candidates(target), diagnostics={"beyond reach": told})
    count, readings = len(found[0]), _walked(target, tuning, found[0])
    work = count * tuning.layers[0].shape[1:].numel()
    steps = options.main_steps(round(STEPS * min(1, math.sqrt(MOST_WORK / work))))
    painting = Painting(target, tuning, readings, found[1])
    painting.match(math.ceil(MATCHING * steps))
    images = painting.logits().sigmoid()
    known = scaled_deltas(painting.soft, readings, images, painting.parts)
    rounds = worth_fitting(tuning, readings)
    marks = [MATCHING, *[BRIDGED] * (len(rounds) - 1), 1.0]
    for layers, (start, end) in zip(rounds, pairwise(marks), strict=True):
        equations = Equations(painting.soft, known, layers, tuning.adaptive)
        painting.fit(equations, math.ceil((end - start) * steps), start, end)
        known = equations.known
    return painting.result(equations.doubt)
