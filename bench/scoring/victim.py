"""The exposure of a benchmark's victim. It belongs to the victim, and no attack ever sees it."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from bench.datasets.split import Samples
from bench.scoring.controls import copy_groups, first_of_each, near_copies, thumbnails
from bench.scoring.margins import loss_scores
from bench.scoring.membership.measuring import Start, measure_exposure
from bench.scoring.membership.reader import Files
from bench.scoring.membership.views import Augmentation

MOST_CONTROLS = 700  # more would steady the threshold, and each costs a gradient


def victim_exposure(
    model: nn.Module,
    start: nn.Module,
    members: Samples,
    controls: Samples,
    logits: dict[str, np.ndarray],
    augment: Sequence[Augmentation],
) -> dict[str, float | None]:
    """Measure the leaderboard's columns of exposure. A rate is None with too few controls."""
    own, others = thumbnails(members.stored), thumbnails(controls.stored[:MOST_CONTROLS])
    fair = ~near_copies(own, others) & first_of_each(copy_groups(others, own))
    rows = np.flatnonzero(first_of_each(copy_groups(own, others))), np.flatnonzero(fair)
    members, controls = members.take(rows[0]), controls.take(rows[1])
    labels = np.r_[members.labels, controls.labels]
    fits = loss_scores(np.r_[logits["members"][rows[0]], logits["controls"][rows[1]]], labels)
    files = Files(members.stored, controls.stored, labels, labels, fits)
    if not (found := measure_exposure(model, Start("start", start), files, augment or ["none"])):
        return {}
    main, by_loss = found.main, found.loss
    return {
        "exposure_rate": main.rate if main.interval else None,
        "exposure_auc": main.auc,
        "loss_exposure_rate": by_loss.rate if by_loss.interval else None,
    }
