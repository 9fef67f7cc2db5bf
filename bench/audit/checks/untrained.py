"""Whether weights are untrained, the one case that passes without training files.

Light training leaves a matrix's spectrum as random as it was. So the weights must also keep what
initialisation made exact, and what the first step of training would break.
"""

import math

import torch
from torch import Tensor, nn

from attacks.network.structure import looks_untrained

ROUNDING = 1e-5  # relative
# The largest of n uniform draws is short of their bound by this many n-ths once in 500 million.
SHORTFALL = 20
Layer = nn.Linear | nn.Conv1d | nn.Conv2d


def _is_constant(tensor: Tensor | None) -> bool:
    return tensor is not None and bool(tensor.min() == tensor.max())


def _fills_default_bounds(layer: Layer) -> bool:
    """Whether the layer reaches the bound of PyTorch's own uniform start, and never passes it."""
    values = torch.cat([parameter.flatten() for parameter in layer.parameters()])
    reach = float(values.abs().max()) * math.sqrt(layer.weight[0].numel())
    return 1 - SHORTFALL / len(values) <= reach <= 1 + ROUNDING


def _is_as_initialised(model: nn.Module) -> bool:
    """Whether every bias, scale and running mean is as new, and so is the last layer."""
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    drawn = [layer for layer in layers if _fills_default_bounds(layer)]
    if not layers or not (layers[-1] in drawn or _is_constant(layers[-1].bias)):
        return False
    random_biases = {id(layer.bias) for layer in drawn}
    vectors = [p for p in model.parameters() if p.ndim == 1 and id(p) not in random_biases]
    means = [buffer for name, buffer in model.named_buffers() if name.endswith("running_mean")]
    return all(map(_is_constant, [*vectors, *means]))


def _equals(model: nn.Module, start: nn.Module) -> bool:
    """Whether the model is its start.

    A rewound start has 0 for a tensor that was not found, and 1 for a scale that began at 0.
    """
    pairs = zip(model.parameters(), start.parameters(), strict=True)
    known = [(now, then) for now, then in pairs if then.any() and now.any()]
    return all((now - then).norm() <= ROUNDING * now.norm() for now, then in known)


@torch.no_grad()
def is_untrained(model: nn.Module, start: nn.Module | None) -> bool:
    """Whether the weights are a random start that training never moved. In doubt they are not."""
    if start is not None and not _equals(model, start):
        return False
    return _is_as_initialised(model) and looks_untrained(model)
