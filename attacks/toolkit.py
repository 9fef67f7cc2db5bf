"""The first steps of the built-in attacks, each in one call, for plugins."""

from torch import Tensor, nn

from attacks.dense.frequencies import image_row_space
from attacks.interface import NotApplicable, Target
from attacks.network.structure import DenseLayer, dense_layer, typical_input
from attacks.numerics import ranking, rowspace
from attacks.numerics.rowspace import RowSpace
from attacks.priors.edges import Clutter
from attacks.priors.unmixing import unmix_features, unmix_images
from attacks.rewinding.search import find_start

__all__ = ["RowSpace", "best_first", "clutter", "rewind", "row_space", "unmix"]


def clutter(images: Tensor, contrast: float = 1.0) -> Tensor:
    """A score (m,) for images (m, C, H, W): low for a few strong edges, and high for a mixture."""
    return Clutter(contrast)(images)


def rewind(target: Target) -> nn.Module | None:
    """The model with its initial weights, computed from the trained ones; or None if that fails.

    They are scaled as weight decay left them, so the trained weights less these are what the
    images wrote. A fine-tuned model gives None: its start is `target.base_model`.
    """
    return find_start(target).model


def _dense(target: Target) -> DenseLayer:
    if not (dense := dense_layer(target)):
        raise NotApplicable("the model has no hidden dense layer")
    return dense


def row_space(target: Target) -> RowSpace:
    """The directions of the first dense layer's weights that stand above their random start."""
    dense = _dense(target)
    weight = dense.layer.weight.detach()
    if dense.normalisation and len(target.input_shape) == 3:
        return image_row_space(weight, target.input_shape, target.max_candidates)
    return rowspace.row_space(weight, target.max_candidates)


def unmix(target: Target, space: RowSpace, steps: int = 200) -> Tensor:
    """One vector for each direction of `space`, as like a single training sample as can be.

    If the layer reads pixels they are (rank, *input_shape), less the model's mean, with an unknown
    sign and contrast. Otherwise they are (rank, features), of unit length.
    """
    pixels = _dense(target).normalisation
    if not pixels or len(target.input_shape) != 3:
        return unmix_features(space.basis, space.rank, steps) if space.rank else space.basis
    atoms = space.basis.view(-1, *target.input_shape) / pixels.gain
    if not space.rank:
        return atoms
    return (unmix_images(atoms, space.rank, steps) @ atoms.flatten(1)).view_as(atoms)


def best_first(target: Target, candidates: Tensor, scores: Tensor) -> Tensor:
    """Positions of the candidates by falling score (0 or more), repeats last, within the budget."""
    return ranking.best_first(candidates, scores, typical_input(target))[: target.max_candidates]
