"""Measuring the exposure of the owner's files, on as many of them as there is time for."""

import math
import time
from collections.abc import Sequence

import numpy as np
from torch import nn

from bench.audit.checks.membership.rule import Membership
from bench.audit.stages import Progress
from bench.models.data.classes import label
from bench.models.data.fit import Labelled
from bench.models.data.owner_data import Images, OwnerData
from bench.models.loading import AuditedModel
from bench.scoring.controls import first_of_each
from bench.scoring.exposure import Exposure, exposure
from bench.scoring.margins import loss_scores
from bench.scoring.membership.change import ChangeScores, Files, change_scores
from bench.scoring.membership.views import Augmentation
from bench.scoring.outputs import outputs
from bench.scoring.sources import source_difference
from bench.torch_state import seeded

TIMED, FEWEST_SAMPLED = 8, 40  # files that the model's speed is measured on; in a sample
PASSES = 8  # of the model over a file: what its label, its source and its gradient cost together
MOST_FOR_SOURCE = 400  # of each set: more would find differences too slight to matter
GRACE = 0.9  # of the time: scoring stops then, so that what it has can still be put together
NO_CLASS = "The controls share no class with the training files, so exposure was not measured."


def _views_told(found: ChangeScores) -> str:
    words = {"flip": "flipped", "crop": "cropped"}
    ways = [words.get(e) if isinstance(e, str) else "augmented as given" for e in found.augment]
    told = " and ".join(dict.fromkeys(filter(None, ways))) or "as they are"
    why = ", which told most of the usual ways (see --augment)" * (found.tried > 1)
    return f"Exposure read {found.layers} layer(s), with the files {told}{why}."


class Exposing:
    """Keeps what it has measured, in case a later step runs out of time.

    `rows` are the files that are scored: one of each group of copies, or a sample of those.
    """

    def __init__(self, audited: AuditedModel, data: OwnerData, tolerate: float) -> None:
        self.audited, self.data, self.tolerate = audited, data, tolerate
        self.rows = [np.flatnonzero(first_of_each(e.groups)) for e in (data.members, data.controls)]
        self.distinct = len(self.rows[0])
        self.labelled: Labelled | None = None
        self.membership: Membership | None = None
        self.views: list[str] = []

    @property
    def _sets(self) -> tuple[Images, Images]:
        return self.data.members.take(self.rows[0]), self.data.controls.take(self.rows[1])

    def _sample(self, end: float) -> None:
        began, some = time.monotonic(), self.data.members.pixels[:TIMED]
        outputs(self.audited.target.model, some)
        now = time.monotonic()
        room = max(FEWEST_SAMPLED, int((end - now) * len(some) / (PASSES * (now - began))))
        members, controls = self.rows
        kept = min(len(controls), max(room // 2, room - len(members)))
        rng = np.random.default_rng(0)
        self.rows = [
            np.sort(rng.permutation(rows)[:count])
            for rows, count in ((members, room - kept), (controls, kept))
        ]

    def by_loss(self, end: float, progress: Progress) -> None:
        """It leaves time for `by_change`."""
        if math.isfinite(end):
            self._sample(end)
        members, controls = self._sets
        self.labelled = labelled = label(self.audited, members, controls, progress)
        count, fits = len(members.names), loss_scores(labelled.logits, labelled.labels)
        if not (loss := exposure(fits, count, labelled.classes)):
            return
        rng = np.random.default_rng(0)
        own, other = (rng.permutation(len(rows))[:MOST_FOR_SOURCE] for rows in self.rows)
        source = source_difference(
            members.pixels.take(own),
            controls.pixels.take(other),
            labelled.classes[np.r_[own, count + other]],
            self.audited.target.base_model,
            progress,
        )
        self.membership = Membership(loss, self.tolerate, source=source)

    def by_change(
        self,
        name: str,
        start: nn.Module | None,
        augment: Sequence[Augmentation],
        end: float,
        progress: Progress,
    ) -> None:
        labelled, (members, controls), now = self.labelled, self._sets, time.monotonic()
        assert labelled and self.membership
        fits = loss_scores(labelled.logits, labelled.labels)
        files = Files(members.pixels, controls.pixels, labelled.labels, labelled.classes, fits)
        model, stop = self.audited.target.model, now + GRACE * (end - now)
        with seeded(self.audited.target.device):  # for the user's own augmentation
            found = change_scores(model, start, files, augment, stop, progress)
        if not found:
            self.views = ["No layer that exposure can read has changed."]
        elif change := exposure(found.scores, len(members.names), labelled.classes):
            self.membership.change, self.membership.tried = change, found.tried
            self.membership.start = name
            self.views = [_views_told(found)]

    def _for_every_file(self, values: np.ndarray) -> np.ndarray:
        """Copies have their group's."""
        groups = self.data.members.groups
        by_group = np.full(groups.max() + 1, np.nan)
        by_group[groups[self.rows[0]]] = values
        return by_group[groups]

    def shares(self, found: Exposure) -> np.ndarray:
        return self._for_every_file(found.shares)

    def scores(self, found: Exposure) -> np.ndarray:
        scores = found.shares.copy()
        scores[np.isfinite(scores)] = found.members
        return self._for_every_file(scores)

    @property
    def gaps(self) -> list[str]:
        if not self.labelled:
            return []
        return [NO_CLASS] * (not self.membership and not self._shared().any())

    def _shared(self) -> np.ndarray:
        """For each scored training file, whether a control has its class."""
        assert self.labelled
        own, others = np.split(self.labelled.classes, [len(self.rows[0])])
        return np.isin(own, others)

    @property
    def left_out(self) -> list[str]:
        if not self.labelled or (shared := self._shared()).all():
            return []
        lacking = np.unique(self.labelled.classes[: len(shared)][~shared])
        names = [self.labelled.names.get(each, str(each)) for each in lacking.tolist()]
        return [
            f"{(~shared).sum()} training files were left out of exposure, since no control has "
            f"their class: {', '.join(names[:8])}{', and more' * (len(names) > 8)}."
        ]

    @property
    def lines(self) -> list[str]:
        """What was left out."""
        if not (self.membership and self.labelled):
            return []
        lines, main, shared = self.left_out, self.membership.main, self._shared()
        if len(shared) < self.distinct or len(main.members) < shared.sum():
            lines.append(
                f"Time was short, so exposure was measured on a random sample: {len(main.members)} "
                f"of {self.distinct} training files, and {len(main.controls)} controls."
            )
        if copies := len(self.data.members.names) - self.distinct:
            lines.append(f"{copies} training files are copies or near copies, and count once.")
        return lines
