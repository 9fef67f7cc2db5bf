"""The quantity whose gradient enters the KKT equation, for one logit or many."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Training pushed against every rival class that was close at some time, not only today's
# runner-up; a softmax at this temperature stands for that average.
RIVAL_TEMPERATURE = 2.0


def predicted(logits: Tensor) -> Tensor:
    """The class (m,) that each row of logits (m, outputs) chooses."""
    return (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.argmax(1)


def directions(logits: Tensor, labels: Tensor) -> Tensor:
    """d margin / d logits, (m, outputs): ±1 for one logit, else the label less its rivals."""
    if logits.shape[1] == 1:
        return (2.0 * labels - 1)[:, None]
    rivals = (logits.detach() / RIVAL_TEMPERATURE).scatter(1, labels[:, None], -torch.inf)
    return rivals.softmax(1).neg().scatter(1, labels[:, None], 1.0)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Each sample's margin (m,): its label's logit, less its rivals'."""
    return (logits * directions(logits, labels)).sum(1)


def gradient_sum(
    logits: Tensor, labels: Tensor, multipliers: Tensor, parameters: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Σ λ ∇θ margin, in one backward pass: no candidate's own gradient is ever formed."""
    weights = multipliers[:, None] * directions(logits, labels)
    return torch.autograd.grad(
        logits, parameters, weights, create_graph=True, materialize_grads=True
    )


def balanced_labels(count: int, num_classes: int, device: torch.device) -> Tensor:
    """`count` labels that go through the classes in turn."""
    return torch.arange(count, device=device) % num_classes
