"""Model inversion: the inputs that the model is surest about."""

from attacks.interface import Attack, Reconstruction, Target, register
from attacks.options import Effort


@register("model-inversion")
class ModelInversion(Effort, Attack):
    """Maximises each class's margin from many starts, with an image prior and pixel bounds."""

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.baselines.ascent import solve

        return solve(self, target)
