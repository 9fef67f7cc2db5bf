"""The training loss and its gradient, for one logit or many."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _rivals_and_gaps(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the wrong classes' logits (n, k), and their log-sum-exp less the label's (n)."""
    rivals = logits.scatter(1, labels[:, None], -torch.inf)
    return rivals, rivals.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]


def sample_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each sample's cross-entropy, in a form that float32 resolves well below 1e-6."""
    if logits.shape[1] == 1:
        return F.softplus((1 - 2 * labels) * logits[:, 0])
    _, gaps = _rivals_and_gaps(logits, labels)
    return F.softplus(gaps)


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return sample_losses(logits, labels).mean()


def loss_gradient(logits: Tensor, labels: Tensor) -> Tensor:
    """Return d mean_loss / d logits."""
    if logits.shape[1] == 1:
        sign = (1 - 2 * labels)[:, None]
        return sign * torch.sigmoid(sign * logits) / len(labels)
    rivals, gaps = _rivals_and_gaps(logits, labels)
    direction = rivals.softmax(1).scatter(1, labels[:, None], -1.0)
    return direction * torch.sigmoid(gaps)[:, None] / len(labels)
