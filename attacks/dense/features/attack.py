"""The span test: training images' features lie in the row space of the layer that reads them."""

from pydantic import Field

from attacks.interface import Attack, NotApplicable, Reconstruction, Target, register
from attacks.options import SearchOptions


@register("span")
class Span(SearchOptions, Attack):
    """Finds images whose convolutional features lie in the first dense layer's row space."""

    coverage: float = Field(default=1.0, ge=0)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.dense.features.span import Case, solve

        case = Case.of(self, target)
        if not (case.takes_images and case.has_hidden_layer) or case.reads_pixels:
            raise NotApplicable("no hidden dense layer reads convolutional features")
        return solve(case, coverage=self.coverage, with_equation=False)
