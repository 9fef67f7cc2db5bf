"""Training images from the change that fine-tuning made to a public network's convolutions."""

from typing import ClassVar

from attacks.interface import Attack, Reconstruction, Target, register
from attacks.options import Effort


@register("feature-maps")
class FeatureMaps(Effort, Attack):
    """Reads each training image's feature maps from a fine-tuned network, then inverts them."""

    seconds_per_load: ClassVar[float] = 0.03

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.feature_maps.search import solve

        return solve(self, target)
