"""The verdict's table, and the result that audit.json holds."""

import json

import pytest

from bench.audit.result import AttackReport, AuditResult
from bench.audit.verdict import RUNS_AGREE, UNTRAINED, Check, Remark, blocked, decide, doubt, note
from bench.errors import InputError

UNTESTED = {"reading": "not-tested", "membership": "not-tested"}


def checks(**statuses):
    names = ("reading", "pictures", "embeddings", "membership")
    return {name: Check(statuses.get(name, "cleared"), "") for name in names}


@pytest.mark.parametrize(
    ("statuses", "remarks", "verdict"),
    [
        ({}, [note("any", "")], "nothing-found"),
        ({"pictures": "not-applicable", "embeddings": "not-tested"}, [], "nothing-found"),
        ({}, [Remark("new", "")], "inconclusive"),
        ({"reading": "not-tested"}, [], "inconclusive"),
        ({"pictures": "not-tested"}, [], "inconclusive"),
        ({"membership": "not-applicable"}, [], "inconclusive"),
        ({"embeddings": "found", "reading": "not-tested"}, [doubt("any", "")], "leaks"),
        (UNTESTED, [], "inconclusive"),
        (UNTESTED, [note(UNTRAINED, "")], "nothing-found"),
        (UNTESTED, [note(UNTRAINED, ""), doubt("any", "")], "inconclusive"),
        (UNTESTED, [doubt("no-files", ""), doubt(RUNS_AGREE, "")], "suspect"),
    ],
)
def test_the_table(statuses, remarks, verdict):
    assert decide(checks(**statuses), remarks) == verdict


def test_a_check_never_quotes_a_private_remark():
    check = blocked([Remark("new", "patient9")])
    assert check.status == "not-tested" and "patient9" not in check.why


def test_a_result_reads_back_and_writes_only_what_was_set(tmp_path):
    attack = AttackReport(name="a", status="ok", diagnostics={"loss": float("nan")})
    remarks = [Remark("new", "\udcff")]
    result = AuditResult(format=1, verdict="leaks", checks=checks(), remarks=remarks)
    result.attacks, result.accuracy = [attack], None
    (path := tmp_path / "audit.json").write_text(result.to_json())
    stored, again = json.loads(path.read_text()), AuditResult.read(path)
    assert stored.keys() == {"format", "verdict", "checks", "remarks", "attacks", "accuracy"}
    assert stored["remarks"][0]["blocks_pass"] and stored["remarks"][0]["private"]
    assert (again.checks, again.remarks) == (checks(), remarks)
    assert again.attacks[0].diagnostics == {"loss": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "verd', "is not an audit's"),
        ("[]", "is not an audit's"),
        ('{"format": 1, "verdict": "fine"}', "verdict"),
        ('{"format": 2, "verdict": "a later word"}', "newer trainrecon"),
    ],
)
def test_a_result_that_cannot_be_read(tmp_path, text, cause):
    (path := tmp_path / "audit.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        AuditResult.read(path)
