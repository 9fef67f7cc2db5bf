"""Haim et al.'s own search: every layer's equation, by SGD in pixel space."""

import torch

from attacks.equation.margins import balanced_labels
from attacks.equation.published import freeze, haim_loss
from attacks.interface import Reconstruction, Target
from attacks.network.structure import only_dense, typical_input
from attacks.numerics.divergence import BestSoFar
from attacks.stages.rank import best_first

KEEP_EVERY = 500  # steps
PUBLISHED_STEPS = 50_000


def progress_made(best: BestSoFar, steps: int, published: int) -> dict[str, float]:
    """The diagnostics of a search: its loss, and how much of its published length it has run."""
    return {
        "loss": best.loss.item(),
        "diverged": best.diverged,
        "steps": steps,
        "published_steps": published,
        "published_share": steps / published,
    }


def mean_image(target: Target, level: float | None) -> torch.Tensor:
    """The published attacks start about the data's mean. `level` stands in where it is hidden."""
    center = typical_input(target)
    return center if level is None else torch.full_like(center, level)


def solve(
    target: Target,
    steps: int,
    scale: float,
    rate: float,
    floor: float,
    sharpness: float,
    multiplier_rate: float,
) -> Reconstruction:
    count, center = target.max_candidates, typical_input(target)
    labels = balanced_labels(count, target.num_classes, target.device)
    offsets = scale * torch.randn(count, *target.input_shape, device=target.device)
    multipliers = torch.rand(count, device=target.device)
    groups = [
        {"params": [offsets.requires_grad_()], "lr": rate},
        {"params": [multipliers.requires_grad_()], "lr": multiplier_rate},
    ]
    optimizer = torch.optim.SGD(groups, momentum=0.9)
    if dense := only_dense(target):
        freeze(target.model)
    unseen = float(sum(p.square().sum() for p in target.model.parameters())) if dense else 0.0
    best = BestSoFar(offsets, multipliers)

    def so_far() -> Reconstruction:
        """Unclipped, since the authors' scoring stretches each candidate to fit."""
        candidates, weights = (center + offsets).detach(), multipliers.detach()
        order = best_first(candidates, weights.clamp(min=0), center)
        facts = progress_made(best, step + 1, PUBLISHED_STEPS)
        return Reconstruction(
            candidates[order], labels[order], weights[order], facts, unbounded=True
        )

    for step in target.steps(steps):
        optimizer.zero_grad()
        loss = haim_loss(
            target.model, offsets, center, multipliers, labels, floor, sharpness, dense
        )
        best.note(loss + unseen)
        loss.backward(inputs=[offsets, multipliers])
        optimizer.step()
        if (step + 1) % KEEP_EVERY == 0:
            if best.rescue():
                break
            target.keep(so_far())
    best.rescue()
    return so_far()
