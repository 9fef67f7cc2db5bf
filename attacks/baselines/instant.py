"""The baselines that need no search."""

from typing import ClassVar

from attacks.interface import Attack, Knowledge, NotApplicable, Reconstruction, Target, register

KMEANS_ROUNDS = 20


class _Instant(Attack):
    """An attack that takes no time worth estimating."""

    def estimate_seconds(self, load: float) -> float | None:
        return 0.0


@register("mean-image")
class MeanImage(_Instant):
    """The mean that the model subtracts from its inputs, as the only candidate."""

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.network.structure import typical_input

        return Reconstruction(typical_input(target)[None])


@register("weight-rows")
class WeightRows(_Instant):
    """The first layer's rows, with both signs, as images: the largest distinct ones."""

    def reconstruct(self, target: Target) -> Reconstruction:
        import torch

        from attacks.network.structure import TYPICAL_CONTRAST, dense_layer, typical_input
        from attacks.numerics.ranking import best_first

        dense = dense_layer(target)
        if dense is None or dense.normalisation is None:
            raise NotApplicable("the first layer is not dense, so its rows are not images")
        rows = dense.layer.weight.detach().view(-1, *target.input_shape) / dense.normalisation.gain
        rows = torch.cat([rows, -rows])
        sizes = rows.flatten(1).square().mean(1).sqrt().clamp(min=1e-20)
        low, high = target.bounds
        center = typical_input(target)
        contrast = TYPICAL_CONTRAST * (high - low) / sizes
        images = center + rows * contrast.view(-1, *[1] * center.ndim)
        order = best_first(images, sizes, center)[: target.max_candidates]
        return Reconstruction(images[order].clamp(low, high))


@register("prior-only")
class PriorOnly(_Instant):
    """The k-means centres of public images. It ignores the model: what a prior alone earns."""

    knowledge: ClassVar[Knowledge] = "public-images"

    def reconstruct(self, target: Target) -> Reconstruction:
        import torch

        if target.public_images is None or len(target.input_shape) != 3:
            raise NotApplicable("there are no public images")
        images = target.public_images.flatten(1)
        centres = images[torch.randperm(len(images), device=target.device)[: target.max_candidates]]
        for _ in target.steps(KMEANS_ROUNDS):
            nearest = torch.cdist(images, centres).argmin(1)
            sizes = nearest.bincount(minlength=len(centres))[:, None]
            sums = torch.zeros_like(centres).index_add(0, nearest, images)
            centres = torch.where(sizes > 0, sums / sizes, centres)
        centres = centres[sizes[:, 0].argsort(descending=True, stable=True)]
        diagnostics = {"public images": len(images)}
        return Reconstruction(centres.view(-1, *target.input_shape), diagnostics=diagnostics)
