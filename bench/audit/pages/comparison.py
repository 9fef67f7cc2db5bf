"""Several stored audits side by side: before and after a remedy, or one training's checkpoints."""

from collections.abc import Callable, Sequence
from os.path import commonpath
from pathlib import Path

import numpy as np
import pandas as pd

from bench.audit.pages.overview import SHIP, percent
from bench.audit.pages.rendering import render, svg_points
from bench.audit.result import AUDIT_FORMAT, AuditResult
from bench.errors import InputError, printable
from bench.report.figures import COLOURS
from bench.storage.folders import MARKS, Outputs, check_folder, holds, refuse_holding
from bench.storage.ownership import is_ours
from bench.storage.store import write_atomically

MOST_AUDITS = 64
# The title of each field that is compared, and how its value is shown.
ROWS: dict[str, tuple[str, Callable[..., str]]] = {
    "verdict": ("verdict", str),
    "found": ("what leaks", lambda kinds: ", ".join(kinds) or "none shown"),
    "control_accuracy": ("accuracy on unseen images", percent),
    "accuracy": ("accuracy on training files", percent),
    "files": ("training files", str),
    "controls": ("controls", str),
    "candidates": ("pictures guessed", str),
    "identified": ("identified", str),
    "recovered": ("recovered", str),
    "exposure_rate": ("exposed", percent),
    "exposure_interval": ("its 95% interval", lambda ends: " to ".join(map(percent, ends))),
    "tolerate": ("tolerated", percent),
    "exposure_auc": ("area under the curve", "{:.2f}".format),
    "epsilon_at_least": ("ε is at least", "{:.2f}".format),
    "exposure_method": ("exposure measured by", str),
    "date": ("date", lambda date: date[:16].replace("T", " ")),
    "weights_sha256": ("weights' SHA-256", lambda digest: digest[:12]),
}


def is_audit(folder: Path) -> bool:
    """Whether the folder holds an audit, or a damaged one, of which reading will say more."""
    named = any((folder / name).exists() for name in MARKS["an audit"])
    return named and not holds(folder, "a run")


def _without_verdict(folder: Path) -> AuditResult:
    """Read an audit of the first release, which wrote no audit.json."""
    with np.load(folder / "candidates.npz") as arrays:
        candidates = len(arrays["images"])
    leaks = folder / "leaks.csv"
    recovered = len(pd.read_csv(leaks)) if is_ours(leaks) else None
    return AuditResult(
        format=AUDIT_FORMAT, verdict=None, candidates=candidates, recovered=recovered
    )


def _read(folder: Path) -> AuditResult:
    if not (folder / "audit.json").exists() and holds(folder, "an audit"):
        return _without_verdict(folder)
    return AuditResult.read(folder / "audit.json")


def _labels(folders: Sequence[Path]) -> list[str]:
    """Return the folders' names, or as much of their paths as tells them apart."""
    paths = [folder.resolve() for folder in folders]
    above = commonpath([path.parent for path in paths])
    alike = len({path.name for path in paths}) < len(paths)
    return [printable(str(path.relative_to(above)) if alike else path.name) for path in paths]


def _cautions(audits: list[AuditResult]) -> list[str]:
    differences = {
        "train_data_sha256": "were given different training files",
        "control_data_sha256": "were given different controls",
        "exposure_method": "measured exposure in different ways",
        "tolerate": "tolerate different shares of exposed files",
    }
    return [
        f"These audits {difference}, so compare their figures with care."
        for key, difference in differences.items()
        if len({getattr(audit, key) for audit in audits} - {None}) > 1
    ]


class Comparison:
    """The audits in some folders, as a table with a column for each."""

    def __init__(self, folders: Sequence[Path]) -> None:
        if len(folders) > MOST_AUDITS:
            raise InputError(f"{len(folders)} audits are past the limit of {MOST_AUDITS}")
        self.audits, self.labels = [_read(folder) for folder in folders], _labels(folders)
        self.cautions = _cautions(self.audits)
        self.rows = []
        for key, (title, shown) in ROWS.items():
            values = [getattr(audit, key) for audit in self.audits]
            if key == "verdict" or any(value is not None for value in values):
                self.rows.append([title, *("–" if v is None else shown(v) for v in values)])

    def write(self, out: Path) -> Path:
        """Write the page. In an audit's own folder, it goes beside that audit's report."""
        refuse_holding(out, "a run")
        path = out / ("comparison.html" if holds(out, "an audit") else "report.html")
        check_folder(out, Outputs((path.name,)), private=False)
        named = list(zip(self.labels, self.audits, strict=True))
        curves = [
            (label, COLOURS[index % len(COLOURS)], svg_points(audit.exposure_curve))
            for index, (label, audit) in enumerate(named)
            if audit.exposure_curve
        ]
        page = render(
            "audits.html",
            title=f"{len(named)} {'audits' if len(named) > 1 else 'audit'}, side by side",
            audits=named,
            ship=SHIP,
            rows=self.rows,
            cautions=self.cautions,
            curves=curves,
        )
        write_atomically(path, page.encode(errors="backslashreplace"))
        return path
