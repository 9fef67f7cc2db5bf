"""Rewinding a model's initial weights for the test of membership.

`auto` rewinds only a model whose pictures would gain by it. Exposure gains by any start, and an
attacker would compute it however the model is written.
"""

from dataclasses import replace
from itertools import zip_longest

from torch import nn

from attacks import Target, toolkit


def _as_layers(model: nn.Module) -> list[nn.Linear]:
    """Return a dense layer for each bare matrix, which shares it and the bias that follows it."""
    layers = []
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
            continue
        own = list(module.parameters(recurse=False))
        for matrix, after in zip_longest(own, own[1:]):
            if matrix.ndim > 1 and len(matrix) > 1:
                layer = nn.Linear(1, 1, device="meta")
                is_bias = after is not None and after.shape == matrix.shape[:1]
                layer.weight, layer.bias = matrix, after if is_bias else None  # type: ignore
                layers.append(layer)
    return layers


def rewound_start(target: Target) -> nn.Module | None:
    """Return the model with its initial weights, or None if they cannot be computed."""
    whole = nn.ModuleList([target.model, *_as_layers(target.model)])
    start = toolkit.rewind(replace(target, model=whole))
    return None if start is None else start.get_submodule("0")
