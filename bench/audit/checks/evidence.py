"""All that an audit's stages found, and the checks and remarks that follow from it."""

from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from torch import nn

from attacks import Target
from attacks.auto import Survey
from bench.audit.checks.membership.judging import judge_membership
from bench.audit.checks.membership.measuring import Measurement
from bench.audit.checks.membership.rule import Membership
from bench.audit.checks.pictures.attacking import Findings
from bench.audit.checks.pictures.judging import (
    judge_embeddings,
    judge_pictures,
    judge_pictures_without_files,
    on_attacks,
)
from bench.audit.checks.pictures.matching import Recovery
from bench.audit.checks.reading import judge_reading
from bench.audit.verdict import RUNS_AGREE, UNTRAINED, Check, CheckName, Remark, doubt, note
from bench.models.data.fit import LabelFit
from bench.models.data.owner_data import OwnerData
from bench.scoring.images import Matches, unmatched
from bench.scoring.membership.measuring import Start

REWOUND = "rewound start"
NO_FILES = doubt(
    "no-files",
    "Without its training files, a trained model cannot pass. Give --train-data and "
    "--control-data.",
)
NOTHING_LEARNT = note(
    UNTRAINED, "Result: no signal found. The weights are those of an untrained network."
)


@dataclass
class Evidence:
    """What each stage found. One that did not end leaves None, and a remark in `unfinished`."""

    with_files: bool
    untrained: bool = False  # which is asked only without files
    data: OwnerData | None = None
    survey: Survey | None = None
    rewound: nn.Module | None = None  # a start that the survey did not look for
    measurement: Measurement | None = None
    found: Findings | None = None
    recovery: Recovery | None = None
    unfinished: list[Remark] = field(default_factory=list)
    on_weights: list[Remark] = field(default_factory=list)  # the file's other sets of weights
    interrupted: bool = False  # by Ctrl-C
    broken: bool = False  # a stage crashed, and did not just run out of time

    @property
    def finished(self) -> bool:
        return not (self.broken or self.interrupted or self.found and self.found.having("failed"))

    @property
    def fit(self) -> LabelFit | None:
        return self.measurement.fit if self.measurement else None

    @property
    def membership(self) -> Membership | None:
        return self.measurement.membership if self.measurement else None

    @property
    def matches(self) -> Matches:
        assert self.data
        return self.recovery.matches if self.recovery else unmatched(len(self.data.members))

    @property
    def sought(self) -> np.ndarray:
        """Whether each training file's picture was sought, by an attack that could run."""
        assert self.data
        found, sought = self.found, np.zeros(len(self.data.members), bool)
        if found and self.recovery:
            in_reach = not found.beyond_reach and (self.survey is None or self.survey.pictures)
            sought[self.recovery.rows] = bool(len(found.images) or in_reach and found.having("ok"))
        return sought

    def start(self, target: Target) -> Start | None:
        """Return the best start that is known: the user's own, the base, or a rewound one."""
        starts = self.survey and self.survey.start, self.rewound, self.found and self.found.start
        rewound = next((each for each in starts if isinstance(each, nn.Module)), None)
        if target.initial_model is not None:
            return Start("initial weights", target.initial_model)
        if target.base_model is not None:  # the rewound one is the base with its head's start
            return Start("base", target.base_model if rewound is None else rewound)
        return None if rewound is None else Start(REWOUND, rewound)


def judge(evidence: Evidence) -> tuple[dict[CheckName, Check], list[Remark]]:
    """Return every check, and the remarks: what was found first, and then what blocks a pass."""
    found, survey, recovery = evidence.found, evidence.survey, evidence.recovery
    if evidence.untrained:
        moot = Check("not-applicable", "The weights are untrained.")
        stopped = [each for each in on_attacks(found) if each.blocks_pass] if found else []
        remarks = [*evidence.unfinished, *evidence.on_weights, *stopped, NOTHING_LEARNT]
        return dict.fromkeys(get_args(CheckName), moot), remarks
    if evidence.with_files:
        controls = len(evidence.data.controls) if evidence.data else 0
        pictures = judge_pictures(found, survey, recovery, controls)
        membership = judge_membership(evidence.measurement)
    else:
        pictures = judge_pictures_without_files(found, survey)
        membership = Check("not-tested", "No training files were given."), [NO_FILES]
    reading = judge_reading(evidence.data, evidence.fit, evidence.membership)
    checks: dict[CheckName, Check] = {
        "reading": reading[0],
        "pictures": pictures[0],
        "embeddings": judge_embeddings(found, recovery),
        "membership": membership[0],
    }
    leaks = [e for check, said in (pictures, membership) if check.status == "found" for e in said]
    others = [*evidence.unfinished, *evidence.on_weights, *reading[1], *membership[1], *pictures[1]]
    others.sort(key=lambda remark: (remark.code != RUNS_AGREE, not remark.blocks_pass))
    return checks, list(dict.fromkeys(leaks + others))
