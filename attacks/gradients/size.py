"""How many candidates and steps a search gets. Both follow from the weights, never a clock."""

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from attacks.interface import Target

NOISE_SHARE = 0.025  # of a hidden layer's change: one to three directions per image are stronger
SPARE_CANDIDATES = 2
FEWEST_CANDIDATES = 4
MOST_CANDIDATES = 64
WITHOUT_HIDDEN_LAYER = 24  # candidates, where nothing counts the images; more are seldom found
USUAL_STEPS = 250
FEWEST_STEPS = 80  # a shorter search finds nothing
MOST_OPERATIONS = 1.5e12  # in one search, which is under a minute on one core
PASSES_PER_STEP = 12  # forward passes that a step costs, over both stages
OPERATIONS_PER_WEIGHT = 1000  # that a step spends on comparing the changes, mostly on memory


def candidates_for(strength: Tensor | None, coarseness: float) -> int:
    """About two candidates for each image, from a hidden dense layer's singular values, if any."""
    count = WITHOUT_HIDDEN_LAYER
    if strength is not None:
        count = int((strength > NOISE_SHARE * strength.norm()).sum()) + SPARE_CANDIDATES
    return max(FEWEST_CANDIDATES, round(min(count, MOST_CANDIDATES) / coarseness))


@torch.no_grad()
def affordable_steps(target: Target, count: int) -> int:
    """The steps of a search for so many candidates: fewer than usual in a large network."""
    with FlopCounterMode(display=False) as counter:
        target.model(torch.zeros(1, *target.input_shape, device=target.device))
    weights = sum(each.numel() for each in target.model.parameters())
    step = PASSES_PER_STEP * count * counter.get_total_flops() + OPERATIONS_PER_WEIGHT * weights
    return min(USUAL_STEPS, int(MOST_OPERATIONS / step))


def within_reach(target: Target) -> bool:
    """Whether the network is small enough for a search with the fewest candidates."""
    return affordable_steps(target, FEWEST_CANDIDATES) >= FEWEST_STEPS
