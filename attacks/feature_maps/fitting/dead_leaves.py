"""Random pictures with a photograph's statistics: shaded shapes of every size, lying on each other.

This is the dead leaves model (Lee, Mumford and Huang, 2001). No image was used to make it.
"""

import math

import torch
from torch import Tensor

from attacks.priors.canvas import Canvas

LEAVES, SMALLEST, LARGEST = 100, 0.04, 0.8  # radii, as shares of the side
HUES, COLOURFUL, VARIED = 4, 0.6, 0.25  # a picture's main colours; their spread; and a leaf's
ROUND, GRAIN = 0.6, 0.5  # the share of the leaves that are not square; and the most texture


def _picture(shape: tuple[int, ...], device: torch.device) -> Tensor:
    def each(draw: Tensor) -> Tensor:
        return draw[:, None, None]

    size, turn, kind, shade, down, across = map(each, torch.rand(6, LEAVES, device=device))
    stretch, slope, light = map(each, torch.randn(3, LEAVES, device=device))
    radius = (SMALLEST**-1.5 * size + LARGEST**-1.5 * (1 - size)).pow(-1 / 1.5).sort(0).values
    y, x = (torch.linspace(0, 1, side, device=device) for side in shape[1:])
    y, x, turn, stretch = y[:, None] - down, x - across, math.pi * turn, (stretch / 2).exp()
    long = (x * turn.cos() + y * turn.sin()) * (stretch / radius)
    wide = (y * turn.cos() - x * turn.sin()) / (stretch * radius)
    out = torch.where(kind < ROUND, long**2 + wide**2, long.abs().maximum(wide.abs()))
    out[-1], long[-1] = 0, 0  # the last leaf is the ground
    top = (out < 1).max(0, keepdim=True).indices
    hues = COLOURFUL * torch.randn(HUES, shape[0], device=device).repeat(LEAVES // HUES, 1)
    colours = hues + VARIED * torch.randn_like(hues)
    colours -= colours.mean(1, keepdim=True)
    shading = (0.4 + 0.9 * light - shade * out + 0.4 * slope * long).gather(0, top)
    return colours[top[0]].permute(2, 0, 1) + shading


def dead_leaves(count: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """(count, *shape), as logits."""
    logits = torch.stack([_picture(shape, device) for _ in range(count)])
    grain = GRAIN * torch.rand(count, 1, 1, 1, device=device)
    return logits + grain * Canvas(torch.randn_like(logits)).logits()
