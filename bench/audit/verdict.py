"""From what an audit found to one of four words, with the reasons."""

from dataclasses import dataclass, field

from bench.audit.checks.membership.measuring import Exposing
from bench.audit.checks.membership.rule import Membership
from bench.audit.checks.pictures.attacking import Findings, Survey
from bench.audit.checks.pictures.matching import Recovery
from bench.models.data.owner_data import OwnerData
from bench.scoring.controls import FEW

SUSPECT_FROM = 3  # candidates that runs agree on
HEADLINES = {
    "pictures": "This model gives away its training files: pictures of them were rebuilt.",
    "embeddings": "This model gives away embeddings of its training files. No picture was rebuilt.",
    "membership": "This model reveals which files it was trained on. No picture was rebuilt.",
    "suspect": "This model seems to give away training images.",
    "nothing-found": "This audit could have found a leak, and found none.",
    "inconclusive": "This audit could not decide.",
}


@dataclass
class Evidence:
    """All that the stages found. A stage that did not end leaves None, and a line in `gaps`.

    `broken` says that one of them crashed or was interrupted, and did not just run out of time.
    """

    with_files: bool = False
    data: OwnerData | None = None
    survey: Survey | None = None
    exposing: Exposing | None = None
    found: Findings | None = None
    recovery: Recovery | None = None
    gaps: list[str] = field(default_factory=list)
    broken: bool = False

    @property
    def finished(self) -> bool:
        return not (self.broken or self.found and self.found.having("failed", "interrupted"))

    @property
    def membership(self) -> Membership | None:
        return self.exposing.membership if self.exposing else None


@dataclass(frozen=True)
class Verdict:
    """`found` is what leaks, the worst first."""

    word: str
    reasons: list[str]
    found: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return HEADLINES[[*self.found, self.word][0]]


def _matched(evidence: Evidence) -> list[str]:
    recovery, data = evidence.recovery, evidence.data
    if not (recovery and data and evidence.found and len(evidence.found.images)):
        return []
    own, decoys = recovery.matches, recovery.decoys
    lines = [
        f"{own.identified.sum()} of {len(own.identified)} training images were identified by a "
        f"candidate, and {own.recovered.sum()} of those recovered. Of {len(decoys.identified)} "
        f"decoys, {decoys.identified.sum()} and {decoys.recovered.sum()} passed the same tests."
        + " Chance could explain that many."
        * (bool(own.identified.any()) and not (recovery.clear or recovery.generic))
    ]
    if recovery.embeddings is not None:
        lines.append(
            f"Recovered embeddings match {recovery.embeddings.sum()} training files, and "
            f"{recovery.false_embeddings} decoys."
        )
    if own.identified.any() and (count := len(data.controls.names)) < FEW:
        lines.append(f"With only {count} controls, a generic picture can pass as recovered.")
    return lines


def _attacks(found: Findings | None) -> tuple[list[str], list[str]]:
    """What there is to say of them, and what they left undone."""
    if not found:
        return [], []
    skips = [
        f"The attack {a['name']} does not suit it: {a['reason']}." for a in found.having("skipped")
    ]
    reach = [f"{found.beyond_reach[:1].upper()}{found.beyond_reach[1:].rstrip('.')}."]
    stopped = found.having("failed", "timeout", "interrupted")
    return skips + reach * bool(found.beyond_reach), [
        f"The attack {a['name']} did not end: {a['reason']}." for a in stopped
    ]


def _unsought(found: Findings | None) -> list[str]:
    """Why the search for pictures, where one applies, could not have found a leak."""
    if not found or not found.usual:
        return ["Only `auto`, at its usual effort, can clear a model of pictures. It was not run."]
    return []


def _with_files(evidence: Evidence) -> Verdict:
    found, recovery, membership = evidence.found, evidence.recovery, evidence.membership
    exposing, survey, (notes, undone) = evidence.exposing, evidence.survey, _attacks(found)
    kinds = {
        "pictures": recovery and recovery.clear,
        "embeddings": recovery and recovery.embeddings_clear,
        "membership": membership and membership.leaks,
    }
    undone += evidence.gaps + (evidence.data.gaps if evidence.data else [])
    lines = _matched(evidence)
    if exposing and exposing.labelled:
        exposed = (membership.lines if membership else []) + exposing.lines
        lines = lines + exposed if kinds["pictures"] else exposed + lines
        undone += exposing.gaps + list(filter(None, [exposing.labelled.misfit]))
    if recovery and recovery.sample:
        undone.append(recovery.sample)
    if survey and not survey.pictures or found and found.beyond_reach:
        notes.append(
            "No attack on pictures applies to this model, so its pictures were not ruled out."
        )
    elif not (found and found.attacks):
        notes.append("No picture was sought.")
    if leaks := [kind for kind, shown in kinds.items() if shown]:
        return Verdict("leaks", lines + notes + undone, leaks)

    undone += membership.doubts if membership else []
    if exposing and exposing.labelled and exposing.labelled.accuracy is None:
        undone.append(
            "Nothing shows that the model was read right: with a wrong --mean, --std or "
            "--transform, a leak would be missed. Give the training files' labels, as class "
            "folders or an array, so that the model's fit can be checked."
        )
    if not (survey and not survey.pictures):
        undone += _unsought(found)
    if found and found.cut:
        undone.append(f"--candidates left {found.cut} candidates unmatched. Leave it out.")
    if recovery and recovery.generic:
        undone.append(
            "Candidates match training files better than controls, but fit other training files as "
            "well. Give controls of every class, from the same source."
        )
    if found and found.agreed >= SUSPECT_FROM and recovery:
        notes.append(
            f"Runs agree on {found.agreed} candidates that match none of these files clearly. "
            "They may be class averages; or were other files trained on too?"
        )
    passed = membership and recovery and not undone
    return Verdict("nothing-found" if passed else "inconclusive", undone + lines + notes)


def _blind(evidence: Evidence) -> Verdict:
    found, survey, (notes, undone) = evidence.found, evidence.survey, _attacks(evidence.found)
    undone += evidence.gaps
    notes.append("With no training files, exposure was not measured.")
    agreed = (
        found and f"Independent runs agree on {found.agreed} candidate(s) that look like images."
    )
    if not (found and agreed):
        return Verdict("inconclusive", undone + notes)
    if found.images_agreed >= SUSPECT_FROM:
        return Verdict("suspect", [agreed, *undone, *notes])
    check = "Give --train-data and --control-data"
    if survey and survey.untrained:
        notes.insert(0, "Result: no signal found. The weights are those of an untrained network.")
    elif found.embeddings is not None:
        undone.append(f"Embeddings were rebuilt. {check} to see what they match.")
    elif survey and not survey.pictures or found.beyond_reach:
        base = "" if found.beyond_reach else " If it was fine-tuned, give --base."
        undone.append(
            f"No attack on pictures applies to this model.{base} {check} to measure exposure."
        )
    elif unsought := _unsought(found):
        undone += unsought
    elif found.agreed:
        undone.append(f"{agreed} So few may be class averages. {check}.")
    elif len(found.images) and found.lone:
        undone.append(f"One run made the candidates, and no other could confirm them. {check}.")
    elif len(found.images):
        notes.insert(0, f"Runs agree on none of {len(found.images) + found.cut} candidates.")
    elif not undone:
        notes.insert(
            0, "Result: no signal found. The weights that were read look like random ones."
        )
    if found.cut:
        undone.append(f"--candidates left out {found.cut} candidates. Leave it out.")
    return Verdict("inconclusive" if undone else "nothing-found", undone + notes)


def quoting(evidence: Evidence) -> list[str]:
    """The reasons that may quote a class's name, an error or a plugin."""
    notes, undone = _attacks(evidence.found)
    named = evidence.exposing.left_out if evidence.exposing else []
    return [*evidence.gaps, *notes, *undone, *named]


def judge(evidence: Evidence) -> Verdict:
    """What was found outranks what was left undone, and both are always said."""
    return _with_files(evidence) if evidence.with_files else _blind(evidence)
