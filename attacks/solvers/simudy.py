"""SimuDy's own search: Adam in pixel space, through a replay of training."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from attacks.equation.loo import change_of
from attacks.equation.margins import balanced_labels
from attacks.equation.simudy import Replay
from attacks.interface import Reconstruction, Target
from attacks.network.structure import first_flat_layer, only_dense
from attacks.numerics.divergence import BestSoFar
from attacks.solvers.published import mean_image, progress_made

PUBLISHED_STEPS = 30_000
DEVIATION = 0.2  # of the range: the authors' unit for x, since they standardise CIFAR-10
HALF_WAVE = 100  # steps in which the step size falls to nothing; then it rises again
CUTTING = 0.25  # the first share of the run, in which the replay cuts large gradients


def _variation(images: Tensor) -> Tensor:
    return images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()


def _quickest(target: Target, replay: Replay) -> Callable[[Tensor, bool], Tensor]:
    dense = first_flat_layer(target)
    if dense and dense.normalisation and only_dense(target):
        name = next(name for name, module in target.model.named_modules() if module is dense.layer)
        if f"{name}.weight" in replay.change and 2 * len(replay.labels) < dense.layer.in_features:
            return partial(replay.narrowed_distance, name=name)
    return replay.distance


def solve(
    target: Target,
    *,
    steps: int,
    epochs: int,
    batch_size: int,
    replay_rate: float,
    start_level: float | None,
    start_scale: float,
    learning_rate: float,
    smoothing: float,
    budget_share: float,
) -> Reconstruction:
    change, moved = change_of(target)
    assert target.initial_model
    count, device = max(1, round(budget_share * target.max_candidates)), target.device
    labels = balanced_labels(count, target.num_classes, device)[
        torch.randperm(count, device=device)
    ]
    batches = [slice(first, first + batch_size) for first in range(0, count, batch_size)]
    goal: dict[str, Tensor] = {name: change.get_parameter(name) for name in moved}
    distance = _quickest(
        target, Replay(target.initial_model, goal, labels, batches * epochs, replay_rate)
    )
    center, unit = (
        mean_image(target, start_level),
        DEVIATION * (target.bounds[1] - target.bounds[0]),
    )
    offsets = start_scale * torch.randn(count, *target.input_shape, device=device)
    optimizer = torch.optim.Adam([offsets.requires_grad_()], betas=(0.8, 0.9), fused=True)
    best = BestSoFar(offsets)

    def so_far() -> Reconstruction:
        """In no order: the method has no measure of a single candidate."""
        facts = progress_made(best, step + 1, PUBLISHED_STEPS)
        candidates = center + unit * offsets.detach()
        return Reconstruction(candidates, labels, diagnostics=facts, unbounded=True)

    for step in target.steps(steps):
        wave = (1 + math.cos(math.pi * step / HALF_WAVE)) / 2
        optimizer.param_groups[0]["lr"] = learning_rate * wave
        loss = distance(center + unit * offsets, step < CUTTING * steps)
        if offsets.ndim == 4:
            loss = loss + smoothing * sum(_variation(offsets[batch]) for batch in batches)
        best.note(loss)
        optimizer.zero_grad()
        loss.backward(inputs=[offsets])
        optimizer.step()
        if (step + 1) % HALF_WAVE == 0:
            if best.rescue():
                break
            target.keep(so_far())
    best.rescue()
    return so_far()
