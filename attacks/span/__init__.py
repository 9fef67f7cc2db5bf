"""The span test: training images' features lie in the row space of the layer that reads them."""

from pydantic import Field

from attacks.effort import IterativeAttack
from attacks.interface import NotApplicable, Reconstruction, Target, register


@register("span")
class Span(IterativeAttack):
    """Finds images whose convolutional features lie in the first dense layer's row space."""

    unmix: bool = True
    prior: float = Field(default=1.0, ge=0)
    repulsion: float = Field(default=1.0, ge=0)
    coverage: float = Field(default=1.0, ge=0)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.span.search import search
        from attacks.structure import dense_layer

        dense = dense_layer(target)
        if dense is None or dense.normalisation or len(target.input_shape) != 3:
            raise NotApplicable("no hidden dense layer reads convolutional features")
        return search(self, target, dense, dense.layer.weight.detach())
