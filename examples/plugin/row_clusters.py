import torch
import torch.nn.functional as F

from attacks import Attack, NotApplicable, Reconstruction, Target, register


@register("row-clusters")
class RowClusters(Attack):
    """Clusters the first layer's rows, and shows each cluster's mean as an image."""

    contrast: float = 0.25
    rounds: int = 10

    def reconstruct(self, target: Target) -> Reconstruction:
        weight = next(p for p in target.model.parameters() if p.ndim > 1).detach()
        if weight.ndim != 2:
            raise NotApplicable("the first layer is not dense")
        rows = F.normalize(weight)
        centres = rows[torch.randperm(len(rows))[: target.max_candidates]]
        for _ in target.steps(self.rounds):
            nearest = (rows @ centres.T).argmax(1)
            centres = F.normalize(centres.index_add(0, nearest, rows))
        offsets = self.contrast * centres / centres.std(1, keepdim=True)
        return Reconstruction((0.1 + offsets).clamp(*target.bounds).view(-1, *target.input_shape))
