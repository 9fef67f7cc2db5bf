"""What a finished audit prints. Names of files and of classes go only to a terminal."""

from pathlib import Path

import pandas as pd

from bench.audit.checks.membership.judging import CLASSES_LEFT_OUT
from bench.audit.checks.membership.needs import forecast, needed
from bench.audit.pages.coverage import checks
from bench.audit.result import AuditResult
from bench.models.data.fit import UNUSUAL_ORDER
from bench.models.data.owner_data import OwnerData
from bench.terminal import is_watched, say

MOST_NAMED = 20


def _name_files(result: AuditResult, files: pd.DataFrame | None) -> None:
    for name in result.unread[:MOST_NAMED]:
        say(f"not read: {name}", "dim")
    if files is not None and result.leaks("pictures"):
        for row in files[files.identified].head(MOST_NAMED).itertuples():
            recovered = f"recovered: {row.file} (SSIM {row.ssim:.2f})"
            say(recovered if row.recovered else f"identified: {row.file}")


def _safe_to_print(line: str) -> str:
    """Cut the names of classes that follow a line's colon, unless it goes to a terminal."""
    return line if is_watched() else f"{line.partition(': ')[0]}: (names withheld)."


def print_forecast(data: OwnerData | None, tolerate: float) -> None:
    """Say, before the long stages, how many files and controls a pass would need."""
    if data:
        say(forecast(data.members.distinct, data.controls.distinct, tolerate), stderr=True)
        return
    needs = needed(tolerate)
    text = "Without --train-data and --control-data, a trained model cannot pass. A pass takes "
    say(f"{text}about {needs.files} training files and {needs.controls} controls.", stderr=True)


def print_result(result: AuditResult, files: pd.DataFrame | None, out: Path | None) -> None:
    for line in result.assumptions:
        say(f"assumed: {_safe_to_print(line) if line.startswith(UNUSUAL_ORDER) else line}", "dim")
    if is_watched():
        _name_files(result, files)
    say(f"Verdict: {result.verdict}. {result.headline}", "bold")
    say(f"Checks: {'; '.join(f'{each.name}, {each.words}' for each in checks(result))}.")
    for remark in result.remarks:
        say(_safe_to_print(remark.text) if remark.code == CLASSES_LEFT_OUT else remark.text)
    if result.verdict == "nothing-found":
        for line in result.scope:
            say(line)
    for step in result.advice:
        say(f"next: {step}")
    report = f" Report, with the code for each step: {out / 'report.html'}" if out else ""
    say(f"A failed attack does not prove privacy.{report}")
