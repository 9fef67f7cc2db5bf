"""A comparison's conclusion. What was not tested never makes a model safer."""

import pytest

from bench.audit.pages.safer import conclusion
from bench.audit.result import AuditResult
from bench.audit.verdict import Check, decide, doubt


def audit(interval, remarks=(), start="base", **statuses):
    names = ("reading", "pictures", "embeddings", "membership")
    checks = {name: Check(statuses.get(name, "cleared"), "") for name in names}
    return AuditResult(
        format=1,
        verdict=decide(checks, remarks),
        checks=checks,
        remarks=remarks,
        found=[name for name in names if checks[name].status == "found"],
        files=100,
        start=start,
        exposure_auc=0.5,
        exposure_rate=sum(interval) / 2,
        exposure_interval=interval,
    )


LOW, MIDDLE, HIGH = (0, 0.04), (0.2, 0.4), (0.8, 1)
WORST = audit(HIGH, pictures="found", membership="found")
UNSURE = {"membership": "not-tested"}


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (audit(LOW), "b is safer than a: it passed"),
        (audit(MIDDLE, membership="found"), "30% of its files, against 90%"),
        (audit(MIDDLE, membership="found"), "But b still leaks."),
        (audit((0, 0.09), **UNSURE), "But b is not cleared."),
        (audit(MIDDLE, membership="found", pictures="not-tested"), "it was not tested"),
        (audit(LOW, reading="not-tested"), "may have been misread"),
        (audit(LOW, [doubt("change-unread", "")], **UNSURE), "were not read"),
        (audit(LOW, start=None, **UNSURE), "less sharply"),
        (audit((0.7, 0.9), pictures="found", membership="found"), "They all leak"),
        (audit(MIDDLE, pictures="found", embeddings="found", membership="found"), "They all leak"),
    ],
)
def test_the_conclusion(second, said):
    text = conclusion([("a", WORST), ("b", second)])
    assert said in text and text == conclusion([("b", second), ("a", WORST)])
    undecided = any(word in said for word in ("not tested", "read", "sharply", "all leak"))
    assert text.startswith("These audits do not show" if undecided else "b is safer than a")


def test_an_earlier_pass_without_files_is_not_safer():
    earlier = AuditResult(format=1, verdict="nothing-found", candidates=0)
    assert "do not show" in conclusion([("a", WORST), ("b", earlier)])


def test_the_same_weights_are_not_safer_than_themselves():
    both = [each.model_copy(update={"weights_sha256": "0"}) for each in (WORST, audit(LOW))]
    assert "same weights" in conclusion(list(zip("ab", both, strict=True)))
