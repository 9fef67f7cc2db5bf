"""Measuring exposure: the one function behind a run's columns and an audit's figures."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torch import nn

from bench.scoring.exposure import Exposure, exposure
from bench.scoring.membership.change import Reading, change_scores
from bench.scoring.membership.reader import Files
from bench.scoring.membership.views import Augmentation

USUAL_TOLERANCE = 0.05  # the share of exposed files that is accepted
GROSS_AUC = 0.75  # an area under the curve that is plainly more than chance
PLAIN_CHANCE = 0.01  # under it, a witness's figure is no luck


@dataclass(frozen=True)
class Start:
    """The weights at which training began, and what a report calls them."""

    name: str
    model: nn.Module


@dataclass(frozen=True)
class Exposures:
    """Exposure by each witness: the `body`'s change and the `head`'s, if any, and the `loss`."""

    witnesses: dict[str, Exposure]
    tolerate: float = USUAL_TOLERANCE
    start: str = ""  # the start's name. With none, the weights themselves stand for the change.
    reading: Reading | None = None  # None if only the loss was read

    @property
    def loss(self) -> Exposure:
        return self.witnesses["loss"]

    @property
    def unread_change(self) -> float | None:
        return self.reading.unread_change if self.reading else None

    def _most_telling(self, names: Iterable[str]) -> str:
        return max(names, key=lambda name: self.witnesses[name].rate + self.witnesses[name].auc)

    def _stands_out(self, found: Exposure) -> bool:
        many = found.rate > self.tolerate and found.chance < PLAIN_CHANCE
        return many or found.auc > GROSS_AUC and found.auc_chance < PLAIN_CHANCE

    @property
    def speaker(self) -> str:
        """The witness whose figures are reported: the first, or with no start the loss.

        Another takes its place only if it plainly shows more, since the best of three would make a
        harmless model's figures too high.
        """
        usual = next(iter(self.witnesses)) if self.start else "loss"
        others = (name for name, found in self.witnesses.items() if self._stands_out(found))
        return self._most_telling([usual, *others])

    @property
    def main(self) -> Exposure:
        return self.witnesses[self.speaker]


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
    by_loss = Exposures({"loss": loss}, tolerate)
    keep(by_loss)
    change = change_scores(model, start.model if start else None, files, augment, end, progress)
    witnesses = {}
    for name, scores in change.scores.items():
        if not (found := exposure(scores, count, files.classes)):  # time ran out too soon
            return by_loss
        witnesses[name] = found
    name = start.name if start and witnesses else ""
    return Exposures(witnesses | by_loss.witnesses, tolerate, name, change.reading)
