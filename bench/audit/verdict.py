"""The verdict: one of four words, by a table over the checks and the remarks.

| verdict | when |
|---|---|
| `leaks` | A check found a leak. |
| `suspect` | With no files given, independent runs agree on candidates that look like images. |
| `nothing-found` | No remark blocks a pass, and the checks pass or the weights are untrained. |
| `inconclusive` | Anything else, so also any other audit of a trained model without its files. |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["leaks", "suspect", "nothing-found", "inconclusive"]
CheckName = Literal["reading", "pictures", "embeddings", "membership"]
Status = Literal["found", "cleared", "not-tested", "not-applicable"]
BEST_FIRST: tuple[Verdict, ...] = ("nothing-found", "inconclusive", "suspect", "leaks")

# The codes of the two remarks that choose a row of the table.
RUNS_AGREE = "runs-agree-on-images"
UNTRAINED = "untrained"

# The statuses that a pass takes. A check that is not named may have any but "found".
PASSING: dict[CheckName, set[Status]] = {
    "reading": {"cleared"},
    "membership": {"cleared"},
    "pictures": {"cleared", "not-applicable"},
}


@dataclass(frozen=True)
class Check:
    """What came of one of the audit's questions. `why` quotes nothing of the user's."""

    status: Status
    why: str


@dataclass(frozen=True)
class Remark:
    """One thing that an audit says. Programs may rely on its `code`, and never on its `text`.

    A `private` text may hold a name or an error of the user's, and stays out of summary.html.
    """

    code: str
    text: str
    blocks_pass: bool = True
    private: bool = True


def doubt(code: str, text: str) -> Remark:
    """Make a remark that blocks a pass, and quotes nothing of the user's."""
    return Remark(code, text, private=False)


def note(code: str, text: str) -> Remark:
    """Make a remark that only informs, and quotes nothing of the user's."""
    return Remark(code, text, blocks_pass=False, private=False)


def blocked(remarks: Sequence[Remark]) -> Check | None:
    """Return the check as not tested, if one of its remarks blocks a pass."""
    for remark in remarks:
        if remark.blocks_pass:
            why = (
                f"The full report's reasons say why ({remark.code})."
                if remark.private
                else remark.text
            )
            return Check("not-tested", why)
    return None


def decide(checks: Mapping[CheckName, Check], remarks: Sequence[Remark]) -> Verdict:
    """Look the verdict up. What was found outranks what was left undone."""
    codes = {remark.code for remark in remarks}
    if any(check.status == "found" for check in checks.values()):
        return "leaks"
    if RUNS_AGREE in codes:
        return "suspect"
    if any(remark.blocks_pass for remark in remarks):
        return "inconclusive"
    if UNTRAINED in codes:
        return "nothing-found"
    if all(checks[name].status in statuses for name, statuses in PASSING.items()):
        return "nothing-found"
    return "inconclusive"
