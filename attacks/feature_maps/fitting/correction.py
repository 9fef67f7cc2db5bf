"""Correcting the δ that was passed down to a convolution, by that convolution's own change.

A ReLU's gate opened and shut from batch to batch, so a part of each layer's δ cannot be foreseen
from above, even with the true images. Left in, these errors pile up on the way down. But the change
is linear in δ, and the candidates' maps stand in for the true ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from attacks.feature_maps.equation import channel_sizes, row_sizes
from attacks.feature_maps.layers import Reader
from attacks.feature_maps.moments import channel_metric

# Towards the guess, where the patches just fill the row space. The errors of the other images' maps
# are noise in each image's δ, so the pull grows with their number.
PULL = 2.5
GATE_FLOOR = 0.1  # δ is least sure where its gate is open, and this keeps it free where it is shut
LEAST_SCALE = 0.1  # of the scale at which the guess would give a change of the right size
ITERATIONS = 6  # of conjugate gradients


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """The inner product of two δ for each channel, since each is a problem of its own."""
    return (left * right).sum((0, 2, 3), keepdim=True)


def corrected_deltas(
    reader: Reader, change: Tensor, maps: Tensor, guess: Tensor, gates: Tensor
) -> Tensor:
    """The δ near `guess`, and at its scale, that best explains the change with these maps.

    The maps are (n, C, H, W). `gates`, from 0 to 1, are those of the ReLU after the convolution.
    """
    conv, sizes = reader.conv, channel_sizes(change)
    geometry = conv.stride, conv.padding, conv.dilation
    maps = (maps / sizes).contiguous(memory_format=torch.channels_last)
    places = maps.permute(0, 2, 3, 1)
    white = (places @ channel_metric(places)).permute(0, 3, 1, 2)

    def explained(deltas: Tensor) -> Tensor:
        """The change that these δ make, read back through the whitened patches."""
        return F.conv2d(
            white, conv2d_weight(maps, change.shape, deltas, *geometry), None, *geometry
        )

    goal, fitted = F.conv2d(white, change / sizes, None, *geometry), explained(guess)
    weighted = guess / row_sizes(change).square()
    scale = (goal * weighted).sum() / (fitted * weighted).sum().clamp(min=1e-30)
    scale = scale.maximum(LEAST_SCALE * goal.norm() / fitted.norm().clamp(min=1e-30))
    patch_energy = (maps * white).mean() * change[0].numel() + 1e-30
    freedom = gates + GATE_FLOOR
    pull = PULL * reader.filled(len(maps)) * patch_energy * freedom.mean() / freedom

    residual = goal / scale.clamp(min=1e-30) - fitted
    deltas, direction, last = guess, torch.zeros_like(guess), guess.new_ones(())
    for _ in range(ITERATIONS):
        slope = residual / (patch_energy + pull)
        size = _dot(residual, slope)
        direction = slope + size / last.clamp(min=1e-37) * direction
        moved = explained(direction) + pull * direction
        step = size / _dot(direction, moved).clamp(min=1e-37)
        deltas, residual, last = deltas + step * direction, residual - step * moved, size
    return deltas
