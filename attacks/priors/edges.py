"""Priors on an image's edges and contrast. Nothing here was fitted to a dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.products import FixedMatrix
from attacks.priors.prior import Prior

FLAT_ENERGY = 1e-3  # the squared edge strength below which a spot counts as flat
CHROMA_GAIN = 3.0  # edges in colour are weaker than in brightness; more gain amplifies noise


def edges(images: Tensor) -> Tensor:
    """The differences down and across images (m, C, H, W), as (m, 2C, (H − 1)(W − 1))."""
    if images.shape[1] == 3:
        images = torch.lerp(images.mean(1, keepdim=True), images, CHROMA_GAIN)
    corner = images[:, :, :-1, :-1]
    return torch.cat([images[:, :, 1:, :-1] - corner, images[:, :, :-1, 1:] - corner], 1).flatten(2)


def unit_edges(images: Tensor) -> Tensor:
    """Each image's edges as a unit row, so that the product of two says how alike they are."""
    return F.normalize(edges(images).flatten(1))


class _LogEnergy(torch.autograd.Function):
    """`log_energy` with its gradient written by hand, which saves passes over a large tensor."""

    @staticmethod
    def forward(ctx: Any, edge: Tensor, floor: float, contrast: float) -> Tensor:
        energy = (edge * edge).sum(1).add_(floor)
        mean = energy.mean(1, keepdim=True)
        ctx.save_for_backward(edge, energy.reciprocal().sub_(contrast / mean))
        return energy.log_().mean(1) - contrast * mean[:, 0].log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        edge, slope = ctx.saved_tensors
        return edge * (slope * (2 * gradient[:, None] / edge.shape[2]))[:, None], None, None


def log_energy(edge: Tensor, floor: float, contrast: float) -> Tensor:
    """mean log(e) − contrast · log(mean e) for each image: low if few places have energy.

    `edge` is (m, channels, places), and e = floor + Σ_channels edge².
    """
    value: Tensor = _LogEnergy.apply(edge, floor, contrast)
    return value


class _SpannedEnergy(torch.autograd.Function):
    """`spanned_energy`. It takes the gradient at once, while the edges are still in cache."""

    @staticmethod
    def forward(
        ctx: Any, codes: Tensor, atoms: FixedMatrix, floor: float, contrast: float
    ) -> Tensor:
        edge = atoms.combine(codes)
        energy = torch.full_like(edge[:, 0], floor)
        for channel in edge.unbind(1):
            energy.addcmul_(channel, channel)
        mean = energy.mean(1, keepdim=True)
        edge *= energy.reciprocal().sub_(contrast / mean)[:, None]
        ctx.slope, ctx.places = atoms.project(edge), edge.shape[2]
        return energy.log_().mean(1) - contrast * mean[:, 0].log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.slope * (gradient[:, None] * (2 / ctx.places)), None, None, None


def spanned_energy(codes: Tensor, atoms: FixedMatrix, floor: float, contrast: float) -> Tensor:
    """`log_energy` of the sums of the atoms' edges (rank, channels, places): the fast path."""
    value: Tensor = _SpannedEnergy.apply(codes, atoms, floor, contrast)
    return value


@dataclass(frozen=True)
class Clutter(Prior):
    """Low for an image with a few strong edges; a mixture of images has edges everywhere.

    At `contrast` 1 it does not depend on the image's scale; below 1 it also smooths.
    """

    contrast: float = 0.5
    flat: float = FLAT_ENERGY

    def __call__(self, images: Tensor) -> Tensor:
        return log_energy(edges(images), self.flat * images.shape[1], self.contrast)

    def in_span(self, atoms: Tensor) -> Callable[[Tensor], Tensor]:
        """A faster function from codes (m, rank) to the clutter of those sums of the atoms."""
        fixed = FixedMatrix(edges(atoms))
        floor = self.flat * atoms.shape[1]
        return lambda codes: spanned_energy(codes, fixed, floor, self.contrast)


class TotalVariation(Prior):
    """The mean size of an image's edges."""

    def __call__(self, images: Tensor) -> Tensor:
        return 2 * edges(images).abs().mean((1, 2))


class Speckle(Prior):
    """The mean square of an image's edges."""

    def __call__(self, images: Tensor) -> Tensor:
        return edges(images).square().mean((1, 2))


@dataclass(frozen=True)
class Faded(Prior):
    """A penalty on less than the `least` contrast, about `center` or else the image's own mean."""

    least: float
    center: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        center = images.mean((1, 2, 3), keepdim=True) if self.center is None else self.center
        contrast = (images - center).abs().mean((1, 2, 3)) + 1e-6
        return (self.least / contrast).log().relu().square()


def coherence(images: Tensor) -> Tensor:
    """The correlation of neighbouring pixels: about 0.9 in a picture, and 0 in noise."""
    down, across = (images.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
    variance = (images - images.mean((2, 3), keepdim=True)).square().mean((1, 2, 3))
    return (1 - (down + across) / (4 * variance)).nan_to_num(0, 0, 0)
