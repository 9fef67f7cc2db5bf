"""Measuring exposure: the one function behind a run's columns and an audit's figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import nn

from bench.scoring.exposure import Exposure, exposure
from bench.scoring.membership.change import Files, change_scores
from bench.scoring.membership.views import Augmentation

USUAL_TOLERANCE = 0.05  # the share of exposed files that is accepted
GROSS_AUC = 0.75  # an area under the curve that is plainly more than chance


@dataclass(frozen=True)
class Start:
    """The weights at which training began, and what a report calls them."""

    name: str
    model: nn.Module


@dataclass(frozen=True)
class Exposures:
    """Exposure by the loss, and by the change in the weights if a layer could be read."""

    loss: Exposure
    tolerate: float = USUAL_TOLERANCE
    change: Exposure | None = None
    start: str = ""  # the start's name. With none, the weights themselves stand for the change.
    tried: int = 0  # ways to augment the files, of which `augment` told most
    augment: Sequence[Augmentation] = ()
    layers: int = 0

    @property
    def main(self) -> Exposure:
        """The exposure that is reported.

        With no start, the weights serve only as a check on the loss: they take its place if they
        show more than is tolerated.
        """
        change = self.change
        if change and (self.start or change.rate > self.tolerate or change.auc > GROSS_AUC):
            return change
        return self.loss


def measure_exposure(
    model: nn.Module,
    start: Start | None,
    files: Files,
    augment: Sequence[Augmentation] = (),
    *,
    tolerate: float = USUAL_TOLERANCE,
    end: float = math.inf,
    progress: Callable[[float], None] = lambda share: None,
    keep: Callable[[Exposures], None] = lambda so_far: None,
) -> Exposures | None:
    """Score the files by their loss, and then by the change. None if the sets share no class.

    `keep` is given the loss's result at once, in case the slow second part is cut short.
    """
    count = len(files.members)
    if not (loss := exposure(files.fits, count, files.classes)):
        return None
    by_loss = Exposures(loss, tolerate)
    keep(by_loss)
    found = change_scores(model, start.model if start else None, files, augment, end, progress)
    if not found:
        return by_loss
    by_loss = replace(by_loss, layers=found.layers)
    if not (change := exposure(found.scores, count, files.classes)):
        return by_loss
    name = start.name if start else ""
    return replace(by_loss, change=change, start=name, tried=found.tried, augment=found.augment)
