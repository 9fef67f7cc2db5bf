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
JOINT = (0.5, 0.1)  # how much of the energy the colours share
FLOOR = 0.02  # of the mean energy: less counts as flat
STEP, MOMENTUM, COUPLING = 0.3, 0.8, 0.8
LEAST_CURVATURE, CURVATURE_EVERY = 0.3, 5
SHOW_EVERY = 40
LONGEST = 0.3  # of a source's step, against its own length


def _whitener(rows: Tensor) -> Tensor:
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
    """(rank, rank) sums of the atoms (rank, C, H, W), of any sign or scale, and their evenness.

    They are given now and then, and last of all at the end.
    """
    planes, whitener = flattened(atoms)
    white, size = whitener @ planes.flatten(1), planes[0].numel()
    mixing = torch.linalg.qr(torch.randn_like(whitener)).Q
    velocity = torch.zeros_like(mixing)
    for step in steps:
        late = max(0, 3 * step / count - 2)
        reach, joint = (first + late * (last - first) for first, last in (REACH, JOINT))
        sources = mixing @ white
        scale = size**0.5 / sources.norm(dim=1, keepdim=True)
        mixing, squares = mixing * scale, sources.mul_(scale).square()
        energy = squares.view_as(planes)
        energy = blurred(energy.lerp(energy.mean(1, keepdim=True), joint), reach).add_(FLOOR)
        weights = blurred(energy.reciprocal(), reach)
        weights = weights.lerp_(weights.mean(1, keepdim=True), joint).flatten(1)
        weights /= (weights * squares).sum(1, keepdim=True)
        if step % CURVATURE_EVERY == 0:
            curvature = weights @ squares.T
            joined = (curvature * curvature.T - COUPLING**2).clamp(min=LEAST_CURVATURE)
        slope = (weights.mul_(sources) @ sources.T).fill_diagonal_(0)
        velocity = MOMENTUM * velocity + STEP * (curvature.T * slope - COUPLING * slope.T) / joined
        velocity *= (LONGEST / velocity.norm(dim=1, keepdim=True)).clamp(max=1)
        mixing = mixing - velocity @ mixing
        if (count - 1 - step) % SHOW_EVERY == 0:
            yield mixing @ whitener, energy.log().mean((1, 2, 3))
