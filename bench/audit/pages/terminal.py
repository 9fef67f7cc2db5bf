"""What a finished audit prints. Names of files and of classes go only to a terminal."""

from pathlib import Path

from bench.audit.verdict import Evidence
from bench.audit.writing import Audit
from bench.errors import printable
from bench.terminal import is_watched, say

MOST_NAMED = 20


def _name_files(result: Audit) -> None:
    for name in result.summary.get("unread", [])[:MOST_NAMED]:
        say(f"not read: {name}", "dim")
    if result.files is not None and "pictures" in result.summary["found"]:
        for row in result.files[result.files.identified].head(MOST_NAMED).itertuples():
            recovered = f"recovered: {row.file} (SSIM {row.ssim:.2f})"
            say(recovered if row.recovered else f"identified: {row.file}")


def _without_classes(evidence: Evidence) -> dict[str, str]:
    """The lines that name classes, each with what stands for it in a pipe or a log."""
    if not (evidence.exposing and evidence.exposing.labelled):
        return {}
    naming = [*evidence.exposing.left_out, *evidence.exposing.labelled.naming_classes]
    return {printable(line): f"{line.partition(': ')[0]}: (names withheld)." for line in naming}


def tell(result: Audit, evidence: Evidence, out: Path | None) -> None:
    instead = {} if is_watched() else _without_classes(evidence)
    for line in result.summary["assumptions"]:
        say(f"assumed: {instead.get(line, line)}", "dim")
    if is_watched():
        _name_files(result)
    say(f"Verdict: {result.verdict}. {result.summary['headline']}", "bold")
    for reason in result.summary["reasons"]:
        say(instead.get(reason, reason))
    for step in result.summary["advice"]:
        say(f"next: {step}")
    report = f" Report: {out / 'report.html'}" if out else ""
    say(f"A failed attack does not prove privacy.{report}")
