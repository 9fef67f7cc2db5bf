"""What the scores say: that membership leaks, that it does not, or why they cannot tell."""

import math
from dataclasses import dataclass

from bench.audit.checks.membership.epsilon import SIGNIFICANCE, epsilon_at_least
from bench.audit.verdict import Remark, doubt, note
from bench.datasets.split import MOST_CONTROLS
from bench.scoring.exposure import FALSE_ALARMS, FEWEST_CONTROLS, Exposure
from bench.scoring.membership.measuring import GROSS_AUC, Exposures
from bench.scoring.sources import Difference

FALSE_LEAKS = 0.004  # the chance of a false alarm, shared among all the figures that were tried
LEAKING_AUC = 0.8
# A pass needs the area's upper bound under GROSS_AUC. The loss finds a small part of what the
# change from a start does, so with no start it must stay under this.
GROSS_LOSS_AUC = 0.6
REVERSED_AUC = 0.4  # under it, the controls look like the training files
MORE_CONTROLS = (200, 300, 500, 1000, MOST_CONTROLS)


@dataclass(frozen=True)
class Membership(Exposures):
    """The exposures of the owner's files, and what tells the two sets apart without the model."""

    source: Difference | None = None

    @property
    def method(self) -> str:
        if self.main is self.loss:
            return "the loss"
        return f"the change from the {self.start}" if self.start else "the weights"

    def _shows(self, found: Exposure) -> bool:
        """Whether this score shows a leak, beyond chance and beyond a difference of source."""
        chance = FALSE_LEAKS / (2 * (1 + self.tried))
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

    @property
    def epsilon(self) -> float:
        """The least ε of differential privacy, less what a difference of source alone gives."""
        main, source = self.main, self.source
        # These chances allow for an uneven mix of classes, and the bound does not.
        if min(main.chance, main.auc_chance) > SIGNIFICANCE or source and not self.leaks:
            return 0.0
        least = epsilon_at_least(main.members, main.controls, max(1, self.tried))
        if source:
            least -= epsilon_at_least(source.exposure.members, source.exposure.controls)
        return round(max(0.0, least), 2)

    def _enough_controls(self) -> int | None:
        """Estimate how many controls would bring the upper bound under what is tolerated."""
        main = self.main
        rate = max(FALSE_ALARMS, main.rate)
        for controls in (each for each in MORE_CONTROLS if each > 1.2 * main.effective_controls):
            error = math.sqrt(1 / (FALSE_ALARMS * controls) + 1 / (rate * len(main.members)))
            if rate * (1 + 2.5 * error) <= self.tolerate:
                return controls
        return None

    def _rate_doubt(self) -> Remark | None:
        main, count = self.main, len(self.main.controls)
        have = f"{count} distinct controls"
        if main.effective_controls < 0.9 * count:
            have += f", worth {main.effective_controls:.0f} in the training files' mix of classes"
        if not main.interval:
            return doubt(
                "few-controls",
                f"There are {have}. A rate of exposure takes {FEWEST_CONTROLS}, and a pass seldom "
                f"fewer than {self._enough_controls() or MORE_CONTROLS[0]}.",
            )
        high = main.interval[1]
        if high > self.tolerate:
            text = f"Up to {high:.1%} may be exposed, and {self.tolerate * 100:g}% is tolerated."
            if enough := self._enough_controls():
                text += f" There are {have}; about {enough} should settle it."
            elif main.rate > self.tolerate / 2:
                text += " More files and controls would narrow that, and may show a leak."
            else:
                text += f" {len(main.members)} distinct training files are too few to show less."
            return doubt("rate-uncertain", text)
        if high + main.left_out * (1 - high) > self.tolerate:
            text = "Give controls of every class: the files that were left out may be exposed."
            return doubt("left-out-may-be-exposed", text)
        if self.loss.rate > self.tolerate:
            text = f"The loss exposes {self.loss.rate:.0%} of the files. Give more controls."
            return doubt("loss-exposes", text)
        return None

    def _area_doubt(self) -> Remark | None:
        if (least := min(self.main.auc, self.loss.auc)) < REVERSED_AUC:
            return doubt(
                "scores-reversed",
                f"The controls look more like training files than those do (area {least:.2f}). "
                "Are --train-data and --control-data swapped, or was the model trained on both?",
            )
        if (high := max(self.main.auc_interval[1], self.loss.auc_interval[1])) > GROSS_AUC:
            return doubt(
                "area-uncertain",
                f"The two sets' scores may differ too much for a pass: the area may be {high:.2f}.",
            )
        if not self.start and (high := self.loss.auc_interval[1]) > GROSS_LOSS_AUC:
            return doubt(
                "start-needed",
                f"The loss may tell the sets apart with an area of up to {high:.2f}, and the "
                "change from a start usually tells far more. Give --base or --initial.",
            )
        return None

    @property
    def doubts(self) -> list[Remark]:
        """What stands in the way of a pass."""
        doubts = [each for each in (self._rate_doubt(), self._area_doubt()) if each]
        if self.source and (doubts or self.source.exposure.auc > GROSS_AUC):
            text = "Take the controls from the same source as the training files."
            doubts.append(doubt("same-source-needed", text))
        return doubts

    @property
    def figures(self) -> list[Remark]:
        """The figures, in words."""
        main = self.main
        count = len(main.members)
        text = f"By {self.method}, {round(main.rate * count)} of {count} training files"
        if main.interval:
            low, high = main.interval
            text += (
                " are exposed: they can be told from unseen images at 1% false alarms "
                f"({main.rate:.0%}; 95% interval {low:.0%} to {high:.0%})."
            )
        else:
            text += " score above every control. There are too few controls to give a rate."
        text += f" The area under the curve is {main.auc:.2f}, where 0.5 is chance."
        remarks = [note("exposure", text)]
        for name, other in (("The loss alone", self.loss), ("Reading the weights", self.change)):
            if other and other is not main:
                text = f"{name} exposes {other.rate:.0%}, with an area of {other.auc:.2f}."
                remarks.append(note("other-exposure", text))
        if self.source:
            text = (
                f"The training files and the controls differ in source. {self.source.by} alone "
                f"tell them apart, with an area of {self.source.exposure.auc:.2f}. Only what lies "
                "beyond that counts as a leak."
            )
            remarks.append(note("sources-differ", text))
        return remarks
