"""All that an audit's stages found, and the checks and remarks that follow from it."""

from dataclasses import dataclass, field

from torch import nn

from attacks.auto import Survey
from bench.audit.checks.membership.judging import judge_membership
from bench.audit.checks.membership.measuring import Measurement
from bench.audit.checks.membership.rule import Membership
from bench.audit.checks.pictures.attacking import Findings
from bench.audit.checks.pictures.judging import (
    judge_embeddings,
    judge_pictures,
    judge_pictures_without_files,
)
from bench.audit.checks.pictures.matching import Recovery
from bench.audit.checks.reading import judge_reading
from bench.audit.verdict import NO_FILES, RUNS_AGREE, Check, CheckName, Remark, note
from bench.models.data.fit import LabelFit
from bench.models.data.owner_data import OwnerData
from bench.scoring.images import Matches, unmatched


@dataclass
class Evidence:
    """What each stage found. One that did not end leaves None, and a remark in `unfinished`."""

    with_files: bool
    data: OwnerData | None = None
    survey: Survey | None = None
    measurement: Measurement | None = None
    found: Findings | None = None
    recovery: Recovery | None = None
    unfinished: list[Remark] = field(default_factory=list)
    broken: bool = False  # a stage crashed or was interrupted, and did not just run out of time

    @property
    def finished(self) -> bool:
        return not (self.broken or self.found and self.found.having("failed", "interrupted"))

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
    def rewound(self) -> nn.Module | None:
        """The start that the survey worked out, or else an attack."""
        if self.survey and self.survey.start is not None:
            return self.survey.start
        return self.found.start if self.found else None


def judge(evidence: Evidence) -> tuple[dict[CheckName, Check], list[Remark]]:
    """Return every check, and the remarks: what was found first, and then what blocks a pass."""
    found, survey, recovery = evidence.found, evidence.survey, evidence.recovery
    if evidence.with_files:
        controls = len(evidence.data.controls) if evidence.data else 0
        pictures = judge_pictures(found, survey, recovery, controls)
        membership = judge_membership(evidence.measurement)
    else:
        pictures = judge_pictures_without_files(found, survey)
        no_files = note(NO_FILES, "With no training files, exposure was not measured.")
        membership = Check("not-tested", no_files.text), [no_files]
    reading = judge_reading(evidence.data, evidence.fit)
    checks: dict[CheckName, Check] = {
        "reading": reading[0],
        "pictures": pictures[0],
        "embeddings": judge_embeddings(found, recovery),
        "membership": membership[0],
    }
    leaks = [e for check, said in (pictures, membership) if check.status == "found" for e in said]
    others = [*evidence.unfinished, *reading[1], *membership[1], *pictures[1]]
    others.sort(key=lambda remark: (remark.code != RUNS_AGREE, not remark.blocks_pass))
    return checks, list(dict.fromkeys(leaks + others))
