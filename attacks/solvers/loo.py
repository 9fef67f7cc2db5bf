"""Loo et al.'s own search: every layer's change, by Adam in pixel space."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.equation.loo import change_of, dense_misfit, misfit
from attacks.equation.margins import predicted
from attacks.equation.published import freeze
from attacks.interface import Reconstruction, Target
from attacks.network.structure import only_dense
from attacks.numerics.divergence import BestSoFar
from attacks.solvers.published import KEEP_EVERY, mean_image, progress_made
from attacks.stages.rank import best_first

PUBLISHED_STEPS = 80_000
# The authors' schedules, by the share of the run that is done, so that a short run has them whole.
DECADES, SHARPEST = 4, 200.0  # β = min(sharpness + 10^(4 · share), 200)
SMOOTHING_FROM = 0.5
MOST_DENSE_ROWS = 500  # past so many candidates, their products cost more than the plain way


def _detail(images: Tensor) -> Tensor:
    """What a 3×3 binomial blur takes away."""
    taps = images.new_tensor([0.25, 0.5, 0.25])
    planes = images.flatten(0, 1)[:, None]
    return planes - F.conv2d(planes, taps.outer(taps)[None, None], padding=1)


def solve(
    target: Target,
    *,
    steps: int,
    start_level: float | None,
    start_scale: float,
    learning_rate: float,
    multiplier_rate: float,
    sharpness: float,
    box: float,
    smoothing: float,
    kernel: str,
) -> Reconstruction:
    change, moved = change_of(target)
    assert target.initial_model
    kernels = [target.model, target.initial_model][: 2 if kernel == "both" else 1]
    count, center = target.max_candidates, mean_image(target, start_level)
    x = center + start_scale * torch.randn(count, *target.input_shape, device=target.device)
    outputs = target.model(x[:1]).shape[1]
    alphas = torch.rand(len(kernels), count, outputs, device=target.device) - 0.5
    groups = [
        {"params": [x.requires_grad_()], "lr": learning_rate},
        {"params": [alphas.requires_grad_()], "lr": multiplier_rate},
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    size = sum(parameter.square().sum() for parameter in change.parameters())
    fit, unseen = partial(misfit, moved=moved), 0.0
    few = count * len(kernels) <= MOST_DENSE_ROWS
    if few and len(moved) == len(list(change.parameters())) and only_dense(target):
        fit, unseen = partial(dense_misfit), float(size)
        for model in (*kernels, change):
            freeze(model)
    best = BestSoFar(x, alphas)

    def so_far() -> Reconstruction:
        candidates, total = x.detach().clone(), alphas.detach().sum(0)
        weights = total.norm(dim=1)
        order = best_first(candidates, weights, center)
        facts = progress_made(best, step + 1, PUBLISHED_STEPS)
        labels = predicted(total)[order]
        return Reconstruction(candidates[order], labels, weights[order], facts, unbounded=True)

    for step in target.steps(steps):
        beta = min(sharpness + 10 ** (DECADES * step / steps), max(SHARPEST, sharpness))
        loss = fit(kernels, x, alphas / (count * outputs), beta, change)
        loss = loss + box * count * F.mse_loss(x, x.detach().clamp(*target.bounds))
        if smoothing and x.ndim == 4 and step > SMOOTHING_FROM * steps:
            loss = loss + smoothing * count * _detail(x - center).square().mean()
        best.note(loss + unseen)
        optimizer.zero_grad()
        loss.backward(inputs=[x, alphas])
        optimizer.step()
        if (step + 1) % KEEP_EVERY == 0:
            if best.rescue():
                break
            target.keep(so_far())
    best.rescue()
    return so_far()
