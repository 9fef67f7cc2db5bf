"""Joining independent runs, and judging each candidate by whether the others found it too."""

import torch
from torch import Tensor

from attacks.numerics.ranking import leaders
from attacks.priors.edges import coherence, unit_edges

# Of the correlation of two candidates' edges, which tells images apart better than their pixels do.
ALIKE, SAME = 0.75, 0.9  # from these on they are averaged, and count as one
AGREEMENT_POWER = 4  # runs agree on a true image to about 0.99, and on a mixture to 0.8
PICTURE = (0.3, 0.6)  # the coherence of a candidate that is noise, and of one that is a picture
LATER_RUN = 0.3  # a later run's candidate stands so much lower: mostly it repeats the first's


def like_a_picture(images: Tensor) -> Tensor:
    return ((coherence(images) - PICTURE[0]) / (PICTURE[1] - PICTURE[0])).clamp(0, 1)


def join(runs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The candidates of runs that are each best first: best first, and with their confidence."""
    images, units = torch.cat(runs), [unit_edges(run) for run in runs]
    unit = torch.cat(units)
    nearest = [(unit @ each.T).max(1) for each in units]
    likeness = torch.stack([each.values for each in nearest])
    # Runs err partly in different ways, so an average is nearer to the truth than either.
    weights = (likeness - ALIKE).relu()[..., None, None, None] + 1e-9
    twins = [run[each.indices] for run, each in zip(runs, nearest, strict=True)]
    images = (weights * torch.stack(twins)).sum(0) / weights.sum(0)
    agreement = ((likeness.sum(0) - 1) / max(1, len(runs) - 1)).clamp(0, 1)
    confidence = agreement**AGREEMENT_POWER * like_a_picture(images)

    standing = torch.cat([torch.linspace(1, 0, len(run), device=run.device) for run in runs])
    later = torch.arange(len(images), device=images.device) >= len(runs[0])
    merit = confidence + standing - LATER_RUN * later
    unit = unit_edges(images)
    distinct = leaders(unit @ unit.T >= SAME, merit).unique()
    order = distinct[merit[distinct].argsort(descending=True, stable=True)]
    return images[order], confidence[order]
