"""A lone dense layer. Each row is a weighted sum of the samples, led by those of its class."""

import torch
import torch.nn.functional as F

from attacks.dense.case import Case
from attacks.dense.features.invert import affordable_steps, invert_on_canvas
from attacks.interface import Reconstruction
from attacks.network.structure import TYPICAL_CONTRAST, typical_input
from attacks.priors.edges import coherence

INVERSION_STEPS = 60
MOST_INVERTED = 32  # rows
LEAST_COHERENCE = 0.2  # a row whose neighbouring weights correlate less is still its random start


def solve(case: Case) -> Reconstruction:
    """Each class's row as a picture. Rows of features are first inverted through the backbone."""
    options, target, dense, rows = case.options, case.target, case.dense, case.change
    rows = torch.cat([-rows, rows]) if len(rows) == 1 else rows
    labels = rows.norm(dim=1).argsort(descending=True)
    rows = rows[labels]
    if not dense.normalisation:
        most = min(MOST_INVERTED, target.max_candidates)
        rows, steps = rows[:most], affordable_steps(target, options.scaled(INVERSION_STEPS))
        images = invert_on_canvas(target, dense, rows, steps)
        return Reconstruction(images, labels[:most], embeddings=rows)
    shapes = rows.view(-1, *target.input_shape) / dense.normalisation.gain
    live = coherence(shapes) > LEAST_COHERENCE
    unit, labels = F.normalize(shapes[live].flatten(1)), labels[live]
    # On a dark ground, the positive part alone; as a photograph, about the mean.
    ink = unit / unit.quantile(0.98, dim=1, keepdim=True).clamp(min=1e-12) if len(unit) else unit
    photos = typical_input(target).flatten() + TYPICAL_CONTRAST * unit * unit.shape[1] ** 0.5
    images = torch.cat([ink, photos]).clamp(0, 1).view(-1, *target.input_shape)
    most = target.max_candidates
    return Reconstruction(images[:most], labels.repeat(2)[:most])
