"""The KKT equation of every layer, by autograd: for any module, and slow."""

import torch
from torch import Tensor

from attacks.descent import minimise
from attacks.gates import SurrogateGates, scale_free_gate
from attacks.interface import NotApplicable, Reconstruction, Target
from attacks.kkt import Kkt
from attacks.margins import balanced_labels, gradient_sum
from attacks.priors import clutter
from attacks.ranking import best_first
from attacks.structure import typical_input

STEPS = 300
SHARPNESS = (3.0, 9.0)  # of the gates, at the start and the end
PRIOR = 0.05  # the image prior, against a misfit of at most 1
PIXEL_STEP, MULTIPLIER_STEP = 0.05, 0.05  # as shares of the range, and of the first λ


def solve(options: Kkt, target: Target) -> Reconstruction:
    weights = [p.requires_grad_() for p in target.model.parameters() if p.ndim > 1]
    goals = [p.detach() for p in weights]
    if target.initial_model:
        initial = [p.detach() for p in target.initial_model.parameters() if p.ndim > 1]
        goals = [goal - start for goal, start in zip(goals, initial, strict=True)]
    trained = [(p, goal) for p, goal in zip(weights, goals, strict=True) if goal.any()]
    if not trained:
        raise NotApplicable("the model has no trained weight matrix")
    weights, goals = map(list, zip(*trained, strict=True))

    count, center, (low, high) = target.max_candidates, typical_input(target), target.bounds
    labels = balanced_labels(count, target.num_classes, target.device)
    x = center + 0.05 * (high - low) * torch.randn(count, *center.shape, device=target.device)
    multipliers = torch.ones(count, device=target.device)
    steps, misfit = options.main_steps(STEPS), torch.ones(())

    def loss(step: int) -> Tensor:
        nonlocal misfit
        sharpness = SHARPNESS[0] * (SHARPNESS[1] / SHARPNESS[0]) ** (step / steps)
        with SurrogateGates(lambda z: scale_free_gate(z, sharpness)):
            logits = target.model(x)
        fitted = gradient_sum(logits, labels, multipliers, weights)
        # Each layer is compared by direction, which needs no unit for λ and suits batch norm.
        agreement = [
            torch.cosine_similarity(fit.flatten(), goal.flatten(), dim=0, eps=1e-20)
            for fit, goal in zip(fitted, goals, strict=True)
        ]
        misfit = 1 - torch.stack(agreement).mean()
        return misfit + options.prior * PRIOR * clutter(x, 0.5).mean() if x.ndim == 4 else misfit

    def project() -> None:
        x.clamp_(low, high)
        if not target.initial_model:
            multipliers.clamp_(min=0.05)

    variables = [(x, PIXEL_STEP * (high - low)), (multipliers, MULTIPLIER_STEP)]
    minimise(loss, variables, target.steps(steps), steps, project)
    order = best_first(x, multipliers.abs(), center)
    diagnostics: dict[str, float | str] = {"path": "general", "residual": misfit.item()}
    return Reconstruction(x[order], labels[order], multipliers[order], diagnostics)
