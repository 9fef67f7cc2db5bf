"""ONNX's attention, and its layers where the graph computes their weights or stores none."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.models.onnx.indexing import Attributes

EPSILON = 1e-5


def batch_norm(
    a: Attributes, x: Tensor, weight: Tensor, bias: Tensor, *statistics: Tensor
) -> Tensor:
    """Normalise. An export standardises a convolution's weights by this, in training mode."""
    training = bool(a.get("training_mode")) or a["outputs"] > 1
    mean, variance = (None, None) if training else statistics
    return F.batch_norm(x, mean, variance, weight, bias, training, 0, a.get("epsilon", EPSILON))


def layer_norm(a: Attributes, x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    scaled = weight * F.layer_norm(x, x.shape[a.get("axis", -1) :], eps=a.get("epsilon", EPSILON))
    return scaled if bias is None else scaled + bias


def rms_norm(a: Attributes, x: Tensor, weight: Tensor) -> Tensor:
    return weight * F.rms_norm(x, list(x.shape[a.get("axis", -1) :]), eps=a.get("epsilon", EPSILON))


def group_norm(a: Attributes, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.group_norm(x, a["num_groups"], weight, bias, a.get("epsilon", EPSILON))


def attention(a: Attributes, query: Tensor, key: Tensor, value: Tensor, mask: Any = None) -> Tensor:
    """Attend, with the heads on an axis of their own, or else joined along the last one."""
    if joined := query.ndim == 3:
        query, key, value = (
            each.unflatten(-1, (a["q_num_heads"], -1)).transpose(1, 2)
            for each in (query, key, value)
        )
    scores = query @ key.mT * a.get("scale", 1 / math.sqrt(query.shape[-1]))
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
    result = scores.softmax(-1) @ value
    return result.transpose(1, 2).flatten(2) if joined else result
