"""What an audit tested and what it did not, so that an untested check never reads as a zero."""

from dataclasses import dataclass

from bench.audit.result import AuditResult
from bench.audit.verdict import CheckName, Status

CHECKS: dict[CheckName, str] = {
    "reading": "reading the model and its files",
    "membership": "membership inference",
    "pictures": "reconstruction of pictures",
    "embeddings": "reconstruction of embeddings",
}
WORDS: dict[Status, str] = {
    "found": "leak found",
    "cleared": "cleared",
    "not-tested": "not tested",
    "not-applicable": "no attack applies",
}
INVERSION = "model-inversion"  # the attack's name
# The other attacks that EDPB Opinion 28/2024 lists in its paragraph 55, and why none is run.
NEVER_TESTED = {
    "attribute inference": "No attack infers a hidden attribute of a person from the model.",
    "exfiltration": "Nothing tests the system that stores or serves the model.",
    "regurgitation": "No queries were made to draw training content from the model's outputs.",
}


@dataclass(frozen=True)
class Tested:
    """A check as a page shows it. `status` is None if an earlier release did not record it."""

    name: str
    status: Status | None
    words: str
    why: str

    @property
    def settled(self) -> bool:
        return self.status in ("found", "cleared")


def _of_an_earlier_release(result: AuditResult, name: CheckName) -> Status | None:
    """Return the status as far as it follows from what that release stored."""
    if result.leaks(name):
        return "found"
    if name == "membership":
        return "not-tested" if result.exposure_auc is None else None
    if name == "reading":
        return "not-tested" if result.accuracy is None else None
    return None if result.candidates and result.recovered is not None else "not-tested"


def tested(result: AuditResult, name: CheckName) -> Tested:
    """Return one check. One that measured something, and could not decide, is "not cleared"."""
    if not (check := result.checks.get(name)):
        status = _of_an_earlier_release(result, name)
        return Tested(name, status, WORDS[status] if status else "not recorded", "")
    measured = {
        "reading": result.accuracy is not None,
        "membership": result.exposure_auc is not None,
        "pictures": bool(result.candidates),
    }
    words = WORDS[check.status]
    if check.status == "not-tested" and measured.get(name):
        words = "not cleared"
    elif check.status == "not-applicable" and name not in ("pictures", "embeddings"):
        words = "not applicable"
    return Tested(name, check.status, words, check.why)


def count_or_status(result: AuditResult, name: CheckName, count: int | None) -> str:
    """Return a check's count, or its status where a zero would say more than was tested."""
    check = tested(result, name)
    if count or count == 0 and (check.settled or check.status is None):
        return str(count)
    return "not recorded" if check.settled else check.words


def _inversion(result: AuditResult) -> Tested:
    name = "model inversion"
    ran = any(each.name.startswith(INVERSION) and each.status == "ok" for each in result.attacks)
    if ran and result.recovered is not None:
        return Tested(name, None, "run", "Its pictures count among those of reconstruction.")
    why = f"Pictures of a class's average are sought only with --attack {INVERSION}."
    return Tested(name, "not-tested", WORDS["not-tested"], why)


def checks(result: AuditResult) -> list[Tested]:
    """Return the audit's own four checks."""
    return [tested(result, name) for name in CHECKS]


def coverage(result: AuditResult) -> list[Tested]:
    """Return the checks under the names that the field uses, and then what was never tried."""
    own = [
        Tested(CHECKS[name], e.status, e.words, e.why)
        for name, e in zip(CHECKS, checks(result), strict=True)
    ]
    never = [
        Tested(name, "not-tested", WORDS["not-tested"], why) for name, why in NEVER_TESTED.items()
    ]
    return [*own, _inversion(result), *never]
