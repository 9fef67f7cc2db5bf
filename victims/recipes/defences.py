"""Changes made to trained weights before they are released."""

import torch
from torch import Tensor, nn

from victims.recipes.options import Recipe
from victims.recipes.secure import SecureGenerator


def _add_noise(weight: Tensor, multiple: float, generator: SecureGenerator) -> None:
    deviation = multiple * weight.square().mean().sqrt().item()
    weight.add_(generator.normal(weight.shape, deviation).to(weight))


def _prune(weight: Tensor, share: float) -> None:
    if dropped := int(share * weight.numel()):
        weight.mul_(weight.abs() > weight.abs().flatten().kthvalue(dropped).values)


def _quantize(weight: Tensor, bits: int) -> None:
    if weight.any():
        unit = weight.abs().max() / (2 ** (bits - 1) - 1)
        weight.copy_((weight / unit).round() * unit)


@torch.no_grad()
def defend(network: nn.Module, recipe: Recipe, generator: SecureGenerator) -> None:
    """Add noise to, prune and quantise each trained weight matrix; then round every weight."""
    for weight in network.parameters():
        if weight.ndim >= 2 and weight.requires_grad:
            if recipe.weight_noise:
                _add_noise(weight, recipe.weight_noise, generator)
            _prune(weight, recipe.prune)
            if recipe.quantize_bits:
                _quantize(weight, recipe.quantize_bits)
        if recipe.precision != "float32":
            weight.copy_(weight.to(getattr(torch, recipe.precision)))
