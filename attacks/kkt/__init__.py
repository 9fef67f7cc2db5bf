"""Reconstruction from the stationarity equation θ = Σᵢ λᵢ ∇θ margin(xᵢ); see docs/methods.md."""

from pydantic import Field

from attacks.effort import IterativeAttack
from attacks.interface import Reconstruction, Target, register


@register("kkt")
class Kkt(IterativeAttack):
    """Unmixes the first dense layer's row space, then fits that layer's KKT equation."""

    unmix: bool = True
    prior: float = Field(default=1.0, ge=0)
    repulsion: float = Field(default=1.0, ge=0)
    whitening: float = Field(default=0.85, ge=0, le=1)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.kkt import embeddings, features, general, pixels, points
        from attacks.rowspace import NARROW
        from attacks.structure import dense_layer

        dense = dense_layer(target)
        if dense is None:
            return general.solve(self, target)
        target.model.requires_grad_(False)  # the other paths need no gradient of a weight
        if len(target.input_shape) != 3:
            narrow = dense.normalisation and dense.layer.in_features <= NARROW
            return points.solve(self, target, dense) if narrow else general.solve(self, target)
        if dense.normalisation:
            return pixels.solve(self, target, dense)
        if embeddings.is_bottleneck(target, dense):
            return embeddings.solve(self, target, dense)
        return features.solve(self, target, dense)
