"""Separating hundreds of photographs from the space that they span.

After a filter that flattens their spectrum, a photograph is noise whose strength varies from place
to place, and a mixture is more even. So minimise the mean logarithm of local energy. The steps are
Newton's, for each pair of sources, which finds far more than plain descent does.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from attacks.dense.frequencies import Frequencies
from attacks.numerics.blur import blurred

FLATTENING_ROUNDS = 8
REACH = (1.5, 0.5)  # of "local", in pixels, at the start and the end: wide finds, narrow sharpens
COLOUR_SHARING = (0.5, 0.1)  # how much of the energy the colours share, at the start and the end
ENERGY_FLOOR = 0.02  # of the mean energy: less counts as flat
STEP = 0.3
MOMENTUM = 0.8
COUPLING = 0.8  # of the two sources of a pair, in Newton's step
LEAST_CURVATURE = 0.3
CURVATURE_EVERY = 5
YIELD_EVERY = 40  # steps
LONGEST_STEP = 0.3  # of a source, against its own length


def _whitener(rows: Tensor) -> Tensor:
    """The symmetric matrix that makes the rows orthonormal."""
    energy, axes = torch.linalg.eigh((rows @ rows.T).double())
    return (axes * energy.clamp(min=1e-10 * energy[-1]).rsqrt() @ axes.T).to(rows)


def flattened(atoms: Tensor) -> tuple[Tensor, Tensor]:
    """The atoms, filtered so that their span holds every frequency alike; and their whitener."""
    colour, down, across = Frequencies(atoms.shape[1:], atoms.device).axes
    spectrum = torch.einsum("kc,nchw->nkhw", colour, down @ atoms @ across.T).contiguous()
    reach = max(0.5, 8 / len(atoms) ** 0.5)  # few atoms give a rough spectrum
    for _ in range(FLATTENING_ROUNDS):
        white = (_whitener(spectrum.flatten(1)) @ spectrum.flatten(1)).view_as(spectrum)
        share = blurred(white.square().mean(0), reach)
        spectrum = spectrum * (share / share.mean() + 1e-2).rsqrt()
    planes = down.T @ spectrum @ across
    return planes, _whitener(planes.flatten(1))


def separate(atoms: Tensor, steps: Iterable[int], count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield weights (rank, rank) that turn the atoms (rank, C, H, W) into single photographs.

    Each comes with its source's evenness (rank,), which is low for a photograph. Signs and scales
    are arbitrary. It yields every few steps, and last at the end.
    """
    planes, whitener = flattened(atoms)
    white = whitener @ planes.flatten(1)
    size = planes[0].numel()
    mixing = torch.linalg.qr(torch.randn_like(whitener)).Q
    velocity = torch.zeros_like(mixing)
    for step in steps:
        late = max(0, 3 * step / count - 2)
        reach, joint = (first + late * (last - first) for first, last in (REACH, COLOUR_SHARING))
        sources = mixing @ white
        scale = size**0.5 / sources.norm(dim=1, keepdim=True)
        mixing = mixing * scale
        squares = sources.mul_(scale).square()
        energy = squares.view_as(planes)
        energy = blurred(energy.lerp(energy.mean(1, keepdim=True), joint), reach).add_(ENERGY_FLOOR)
        weights = blurred(energy.reciprocal(), reach)
        weights = weights.lerp_(weights.mean(1, keepdim=True), joint).flatten(1)
        weights /= (weights * squares).sum(1, keepdim=True)
        if step % CURVATURE_EVERY == 0:
            curvature = weights @ squares.T
            joined = (curvature * curvature.T - COUPLING**2).clamp(min=LEAST_CURVATURE)
        slope = (weights.mul_(sources) @ sources.T).fill_diagonal_(0)
        velocity = MOMENTUM * velocity + STEP * (curvature.T * slope - COUPLING * slope.T) / joined
        velocity *= (LONGEST_STEP / velocity.norm(dim=1, keepdim=True)).clamp(max=1)
        mixing = mixing - velocity @ mixing
        if (count - 1 - step) % YIELD_EVERY == 0:
            yield mixing @ whitener, energy.log().mean((1, 2, 3))
