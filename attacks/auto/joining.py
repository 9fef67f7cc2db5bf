"""Joining independent runs, and judging each candidate by whether the others found it too."""

import torch
from torch import Tensor

from attacks.numerics.ranking import leaders
from attacks.priors.edges import coherence, unit_edges

AVERAGED_FROM = 0.75  # the correlation of two candidates' edges from which they are averaged
SAME_IMAGE = 0.9  # and from which they count as one
AGREEMENT_POWER = 4  # runs agree on a true image to about 0.99, and on a mixture to 0.8
NOISE_TO_PICTURE = (0.3, 0.6)  # the `coherence` of noise, and of a picture
LATER_RUN_PENALTY = 0.3  # on its candidates' merit, since they mostly repeat the first run's


def like_a_picture(images: Tensor) -> Tensor:
    """A score (m,) for each image, from 0 for noise to 1 for a picture."""
    return (
        (coherence(images) - NOISE_TO_PICTURE[0]) / (NOISE_TO_PICTURE[1] - NOISE_TO_PICTURE[0])
    ).clamp(0, 1)


def join_runs(runs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Merge runs of candidates (m, C, H, W). Returns the distinct ones and their confidence.

    Each run is best first, and so is the result. Candidates are compared by their edges, which tell
    images apart better than their pixels do.
    """
    images = torch.cat(runs)
    units = [unit_edges(run) for run in runs]
    unit = torch.cat(units)
    nearest = [(unit @ each.T).max(1) for each in units]
    likeness = torch.stack([each.values for each in nearest])
    # Runs err partly in different ways, so an average is nearer to the truth than either.
    weights = (likeness - AVERAGED_FROM).relu()[..., None, None, None] + 1e-9
    twins = [run[each.indices] for run, each in zip(runs, nearest, strict=True)]
    images = (weights * torch.stack(twins)).sum(0) / weights.sum(0)
    agreement = ((likeness.sum(0) - 1) / max(1, len(runs) - 1)).clamp(0, 1)
    confidence = agreement**AGREEMENT_POWER * like_a_picture(images)

    rank_in_run = torch.cat([torch.linspace(1, 0, len(run), device=run.device) for run in runs])
    later = torch.arange(len(images), device=images.device) >= len(runs[0])
    merit = confidence + rank_in_run - LATER_RUN_PENALTY * later
    unit = unit_edges(images)
    distinct = leaders(unit @ unit.T >= SAME_IMAGE, merit).unique()
    order = distinct[merit[distinct].argsort(descending=True, stable=True)]
    return images[order], confidence[order]
