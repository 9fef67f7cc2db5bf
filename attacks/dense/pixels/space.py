"""Images as coordinates in a subspace of what a dense layer reads."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.network.structure import TYPICAL_CONTRAST, DenseLayer
from attacks.numerics.products import FixedMatrix
from attacks.priors.edges import edges


@dataclass(frozen=True)
class Fit:
    """Candidates (m, C, H, W), with a label and a multiplier λ for each."""

    images: Tensor
    labels: Tensor
    multipliers: Tensor


class PixelSpace:
    """The images center + codes · atoms, whose codes are coordinates in an orthonormal `basis`."""

    def __init__(self, dense: DenseLayer, basis: Tensor) -> None:
        assert dense.normalisation
        self.basis, self.shape = basis, tuple(dense.normalisation.center.shape)
        self.center = dense.normalisation.center.flatten()
        self.gain = dense.normalisation.gain.flatten()
        self.atoms = basis / self.gain
        self._atoms = FixedMatrix(self.atoms)
        self.radius = TYPICAL_CONTRAST * float(self.gain.norm())  # a typical image's codes' norm

    @property
    def centred_on_an_image(self) -> bool:
        """Whether the centre is the training mean. With it, the span holds whole images."""
        return bool(edges(self.shaped(self.center)).abs().max() > 1e-4)

    def shaped(self, flat: Tensor) -> Tensor:
        """Flat rows as images (m, C, H, W)."""
        return flat.reshape(-1, *self.shape)

    def images(self, codes: Tensor) -> Tensor:
        """The images (m, C, H, W) that have these codes (m, rank)."""
        return self.shaped(torch.addmm(self.center, codes, self.atoms))

    def codes(self, images: Tensor) -> Tensor:
        """The codes (m, rank) of the images' projections onto the space."""
        return (images.flatten(1) - self.center) * self.gain @ self.basis.T

    def out_of_bounds(self, codes: Tensor) -> Tensor:
        """Each image's mean squared excess over [0, 1]. Its gradient is written by hand."""
        with torch.no_grad():
            excess = self._atoms.combine(codes).add_(self.center)
            excess -= excess.clamp(0, 1)
            size, slope = excess.shape[1], self._atoms.project(excess)
            value = torch.linalg.vector_norm(excess, dim=1).square_()
        return (value + 2 * (slope * (codes - codes.detach())).sum(1)) / size
