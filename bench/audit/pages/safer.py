"""Which of several audited models is safer, in a sentence. What was not tested is never safer."""

from collections.abc import Sequence

from bench.audit.pages.coverage import tested
from bench.audit.pages.overview import percent
from bench.audit.result import AuditResult
from bench.audit.verdict import BEST_FIRST, CheckName

Named = tuple[str, AuditResult]
LEAKS: tuple[CheckName, ...] = ("pictures", "embeddings", "membership")


def listed(words: Sequence[str]) -> str:
    """Join words as a sentence does: a, b and c."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _passed(audit: AuditResult) -> bool:
    """Whether it passed by today's rule. An earlier release also passed audits without files."""
    untrained = any(remark.code == "untrained" for remark in audit.remarks)
    return audit.verdict == "nothing-found" and (audit.files is not None or untrained)


def _exposes_fewer(audit: AuditResult, other: AuditResult) -> bool:
    if not (audit.exposure_interval and other.exposure_interval):
        return False
    return audit.exposure_interval[1] < other.exposure_interval[0]


def _leads(audit: AuditResult, other: AuditResult) -> list[str]:
    """Say in which ways the audit's model did better than the other's."""
    leads = []
    if _passed(audit) and other.verdict in ("leaks", "suspect"):
        leads.append(f"it passed, where the verdict on the other is '{other.verdict}'")
    if _exposes_fewer(audit, other):
        rates = (percent(each.exposure_rate or 0) for each in (audit, other))
        leads.append("it exposes {} of its files, against {}".format(*rates))
    cleared = [e for e in LEAKS if other.leaks(e) and tested(audit, e).status == "cleared"]
    if cleared and not _passed(audit):
        leads.append(f"it was cleared of the other's leak of {listed(cleared)}")
    return leads


def _gaps(audit: AuditResult, other: AuditResult) -> list[str]:
    """Say why a lead over the other could be the audit's doing, and not the model's."""
    gaps = []
    if not _passed(audit) and tested(audit, "reading").status == "not-tested":
        gaps.append("it or its files may have been misread")
    for kind in LEAKS:
        measured = kind == "membership" and _exposes_fewer(audit, other)
        if other.leaks(kind) and tested(audit, kind).status == "not-tested" and not measured:
            gaps.append(f"the other leaks {kind}, for which it was not tested")
    codes = {remark.code for remark in audit.remarks if remark.blocks_pass}
    if codes & {"change-unread", "weights-unaudited"}:
        gaps.append("some of its weights were not read")
    elif not _passed(audit) and other.start and not audit.start:
        gaps.append("its start was not known, so its exposure was measured less sharply")
    return gaps


def _is_worse_in_a_way(audit: AuditResult, other: AuditResult) -> bool:
    return bool(_leads(other, audit)) or any(audit.leaks(e) and not other.leaks(e) for e in LEAKS)


def _is_safer(audit: AuditResult, other: AuditResult) -> bool:
    return bool(_leads(audit, other)) and not (
        _gaps(audit, other) or _is_worse_in_a_way(audit, other)
    )


def _standing(label: str, audit: AuditResult) -> str:
    if _passed(audit):
        return ""
    return f" But {label} {'still leaks' if audit.verdict == 'leaks' else 'is not cleared'}."


def _undecided(audits: Sequence[Named]) -> str:
    """Say why no model can be called safer."""
    for label, audit in audits:
        for rival, other in audits:
            if (leads := _leads(audit, other)) and (gaps := _gaps(audit, other)):
                return f"Beside {rival}, {label} looks better: {leads[0]}. But {listed(gaps)}."
    passed = [label for label, audit in audits if _passed(audit)]
    if len(passed) == len(audits):
        return "They all passed."
    if passed:
        return f"Only {listed(passed)} passed, but no other was shown to leak more."
    if all(audit.verdict == "leaks" for _, audit in audits):
        return "They all leak, and none clearly less in every way."
    return "None passed, and what they have in common does not tell them apart."


def conclusion(audits: Sequence[Named]) -> str:
    """Say which model is safer and on what grounds, or why the audits do not show that."""
    if len(audits) < 2:
        return "One audit alone compares nothing."
    digests = {audit.weights_sha256 for _, audit in audits}
    if len(digests) == 1 and None not in digests:
        return "Neither is safer: these are audits of the same weights, so the worst verdict holds."
    audits = sorted(audits, key=lambda each: BEST_FIRST.index(each[1].verdict or "inconclusive"))
    beaten = [[each for each in audits if _is_safer(audit, each[1])] for _, audit in audits]
    (label, best), rivals = max(zip(audits, beaten, strict=True), key=lambda each: len(each[1]))
    if not rivals:
        return f"These audits do not show which model is safer. {_undecided(audits)}"
    names = listed([name for name, _ in rivals])
    if len(rivals) > 1:
        return f"{label} is safer than {names}.{_standing(label, best)}"
    grounds = "; ".join(_leads(best, rivals[0][1]))
    return f"{label} is safer than {names}: {grounds}.{_standing(label, best)}"
