"""Ascending each class's margin from many starts, within the bounds."""

import torch
from torch import Tensor

from attacks.interface import Reconstruction, Target
from attacks.network.margins import balanced_labels, margins
from attacks.network.structure import TYPICAL_CONTRAST, typical_input
from attacks.numerics.ranking import best_first
from attacks.options import Effort
from attacks.priors.edges import TotalVariation

STEPS = 150
# Each restart draws one value from each of these, so no single choice holds the attack back.
STEP_SIZES = (0.003, 0.01, 0.03, 0.1)  # as shares of the range
START_SCALES = (0.01, 0.1, 0.3)
SMOOTHING = (0.0, 0.05, 0.2)
REACH = (0.7, 1.0, 1.5, 3.0, 1000.0)  # typical contrasts from the mean; the last is no limit
SMOOTHNESS = TotalVariation()


def solve(options: Effort, target: Target) -> Reconstruction:
    """Inputs with the largest margin for each class, by gradient ascent with momentum."""
    target.model.requires_grad_(False)
    count = target.max_candidates
    center = typical_input(target)
    low, high = target.bounds
    axes = tuple(range(1, center.ndim + 1))

    def drawn(values: tuple[float, ...]) -> Tensor:
        """One of the values at random for each candidate."""
        picks = torch.randint(len(values), (count, *[1] * center.ndim), device=target.device)
        return center.new_tensor(values)[picks]

    def size(batch: Tensor) -> Tensor:
        """Each sample's root mean square."""
        return batch.square().mean(axes, keepdim=True).sqrt().clamp(min=1e-20)

    def confidence(batch: Tensor) -> Tensor:
        """Each sample's margin. A point's grows with its length, so that is divided out."""
        margin = margins(target.model(batch), labels)
        return margin if batch.ndim > 2 else margin / (1 + batch.square().sum(1)).sqrt()

    rate = drawn(STEP_SIZES) * (high - low)
    smoothing = drawn(SMOOTHING)
    reach = drawn(REACH) * TYPICAL_CONTRAST * (high - low)
    if center.ndim == 1:
        rate = rate / 10
        reach = reach * REACH[-1]
    noise = torch.randn(count, *center.shape, device=target.device)
    x = (center + drawn(START_SCALES) * (high - low) * noise).clamp(low, high)
    labels = balanced_labels(count, target.num_classes, target.device)
    velocity = torch.zeros_like(x)
    steps = options.main_steps(STEPS)
    for step in target.steps(steps):
        x.requires_grad_()
        (ascent,) = torch.autograd.grad(confidence(x).sum(), x)
        ascent = ascent / size(ascent)
        if center.ndim == 3:
            (rough,) = torch.autograd.grad(SMOOTHNESS(x).sum(), x)
            ascent -= smoothing * rough * center.numel()
        velocity = 0.5 * velocity + ascent
        offset = x.detach() - center + rate * min(1, 3 * (1 - step / steps)) * velocity
        x = (center + offset * (reach / size(offset)).clamp(max=1)).clamp(low, high)
    with torch.no_grad():
        merit = confidence(x) / (size(x - center).flatten() if x.ndim > 2 else 1)
    order = best_first(x, merit.clamp(min=0), center)
    return Reconstruction(x[order], labels[order])
