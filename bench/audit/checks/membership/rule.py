"""What the scores say: that membership leaks, that it does not, or why they cannot tell."""

import math
from dataclasses import dataclass

from bench.datasets.split import MOST_CONTROLS
from bench.scoring.exposure import FALSE_ALARMS, FEWEST_CONTROLS, Exposure
from bench.scoring.sources import Difference

USUAL_TOLERANCE = 0.05
CHANCE = 0.004  # of a false alarm, shared among all the scores and figures that were tried
LEAKING_AUC = 0.8
# A pass needs the area's upper bound under these. The loss finds a small part of what the change
# from a start does, so with no start it must show less.
GROSS_AUC, GROSS_LOSS_AUC, REVERSED_AUC = 0.75, 0.6, 0.4
MORE_CONTROLS = (200, 300, 500, 1000, MOST_CONTROLS)


@dataclass
class Membership:
    """`change` is the score by the change from the `start`, the best of `tried` ways.

    With no start it is that of the weights themselves, which serves as a check on the loss: it
    takes the loss's place if it finds more than is tolerated.
    """

    loss: Exposure
    tolerate: float = USUAL_TOLERANCE
    change: Exposure | None = None
    start: str = ""
    tried: int = 0
    source: Difference | None = None

    @property
    def main(self) -> Exposure:
        change = self.change
        if change and (self.start or change.rate > self.tolerate or change.auc > GROSS_AUC):
            return change
        return self.loss

    @property
    def method(self) -> str:
        if self.main is self.loss:
            return "the loss"
        return f"the change from the {self.start}" if self.start else "the weights"

    def _shows(self, found: Exposure) -> bool:
        chance = CHANCE / (2 * (1 + self.tried))
        many = found.rate > self.tolerate and found.chance < chance
        apart = found.auc > LEAKING_AUC and found.auc_chance < chance
        if not self.source:
            return many or apart
        alone = self.source.exposure
        beyond = found.auc_interval[0] > alone.auc_interval[1]
        excess = (found.interval or (0, 1))[0] - (alone.interval or (0, 1))[1]
        return apart and beyond or many and excess > self.tolerate

    @property
    def leaks(self) -> bool:
        return self._shows(self.main) or self._shows(self.loss)

    def _enough_controls(self) -> int | None:
        """How many would bring the upper bound under what is tolerated, by a normal guess."""
        main = self.main
        rate = max(FALSE_ALARMS, main.rate)
        for controls in (each for each in MORE_CONTROLS if each > 1.2 * main.worth):
            error = math.sqrt(1 / (FALSE_ALARMS * controls) + 1 / (rate * len(main.members)))
            if rate * (1 + 2.5 * error) <= self.tolerate:
                return controls
        return None

    def _rate_doubt(self) -> str | None:
        main, count = self.main, len(self.main.controls)
        uneven = main.worth < 0.9 * count
        have = f"{count} distinct controls"
        have += f", worth {main.worth:.0f} in the training files' mix of classes" * uneven
        if not main.interval:
            return (
                f"There are {have}. A rate of exposure takes {FEWEST_CONTROLS}, and a pass seldom "
                f"fewer than {self._enough_controls() or MORE_CONTROLS[0]}."
            )
        high = main.interval[1]
        if high > self.tolerate:
            told = f"Up to {high:.1%} may be exposed, and {self.tolerate * 100:g}% is tolerated."
            if enough := self._enough_controls():
                return f"{told} There are {have}; about {enough} should settle it."
            if main.rate > self.tolerate / 2:
                return f"{told} More files and controls would narrow that, and may show a leak."
            return f"{told} {len(main.members)} distinct training files are too few to show less."
        if high + main.left_out * (1 - high) > self.tolerate:
            return "Give controls of every class: the files that were left out may be exposed."
        if self.loss.rate > self.tolerate:
            return f"The loss exposes {self.loss.rate:.0%} of the files. Give more controls."
        return None

    def _area_doubt(self) -> str | None:
        if (least := min(self.main.auc, self.loss.auc)) < REVERSED_AUC:
            return (
                f"The controls look more like training files than those do (area {least:.2f}). "
                "Are --train-data and --control-data swapped, or was the model trained on both?"
            )
        if (high := max(self.main.auc_interval[1], self.loss.auc_interval[1])) > GROSS_AUC:
            return (
                f"The two sets' scores may differ too much for a pass: the area may be {high:.2f}."
            )
        if not self.start and (high := self.loss.auc_interval[1]) > GROSS_LOSS_AUC:
            return (
                f"The loss may tell the sets apart with an area of up to {high:.2f}, and the "
                "change from a start usually tells far more. Give --base or --initial."
            )
        return None

    @property
    def doubts(self) -> list[str]:
        """What stands in the way of a pass."""
        doubts = list(filter(None, (self._rate_doubt(), self._area_doubt())))
        if self.source and (doubts or self.source.exposure.auc > GROSS_AUC):
            doubts.append("Take the controls from the same source as the training files.")
        return doubts

    @property
    def lines(self) -> list[str]:
        """The figures, in words."""
        main = self.main
        count = len(main.members)
        told = f"By {self.method}, {round(main.rate * count)} of {count} training files"
        if main.interval:
            low, high = main.interval
            told += (
                " are exposed: they can be told from unseen images at 1% false alarms "
                f"({main.rate:.0%}; 95% interval {low:.0%} to {high:.0%})."
            )
        else:
            told += " score above every control. There are too few controls to give a rate."
        told += f" The area under the curve is {main.auc:.2f}, where 0.5 is chance."
        lines = [told]
        for name, other in (("The loss alone", self.loss), ("Reading the weights", self.change)):
            if other and other is not main:
                lines.append(f"{name} exposes {other.rate:.0%}, with an area of {other.auc:.2f}.")
        if self.source:
            lines.append(
                f"The training files and the controls differ in source. {self.source.by} alone "
                f"tell them apart, with an area of {self.source.exposure.auc:.2f}. Only what lies "
                "beyond that counts as a leak."
            )
        return lines
