"""Several stored audits side by side: before and after a remedy, or one training's checkpoints."""

from collections.abc import Callable, Sequence
from os.path import commonpath
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from bench.audit.pages.curves import svg_points
from bench.audit.pages.overview import SHIP, percent
from bench.audit.pages.rendering import render
from bench.errors import InputError, explain, printable
from bench.report.figures import COLOURS
from bench.storage.folders import MARKS, Outputs, check_folder, holds, refuse_holding
from bench.storage.ownership import is_ours
from bench.storage.store import write_atomically

AUDIT_FORMAT = 1
MOST_AUDITS = 64


class Stored(BaseModel):
    """What is compared of an audit.json. Earlier releases wrote fewer of these."""

    format: int
    verdict: Literal["leaks", "suspect", "nothing-found", "inconclusive"] | None
    candidates: int | None = None
    found: list[str] | None = None
    date: str | None = None
    weights_sha256: str | None = None
    train_data_sha256: str | None = None
    control_data_sha256: str | None = None
    files: int | None = None
    controls: int | None = None
    accuracy: float | None = None
    control_accuracy: float | None = None
    recovered: int | None = None
    identified: int | None = None
    tolerate: float | None = None
    exposure_method: str | None = None
    exposure_rate: float | None = None
    exposure_interval: tuple[float, float] | None = None
    exposure_auc: float | None = None
    exposure_curve: list[tuple[float, float]] = []
    epsilon_at_least: float | None = None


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
    """Or a damaged one, of which reading will say more."""
    named = any((folder / name).exists() for name in MARKS["an audit"])
    return named and not holds(folder, "a run")


def _without_verdict(folder: Path) -> Stored:
    """The first release wrote no audit.json."""
    with np.load(folder / "candidates.npz") as arrays:
        candidates = len(arrays["images"])
    leaks = folder / "leaks.csv"
    recovered = len(pd.read_csv(leaks)) if is_ours(leaks) else None
    return Stored(format=AUDIT_FORMAT, verdict=None, candidates=candidates, recovered=recovered)


def _read(folder: Path) -> Stored:
    if not (folder / "audit.json").exists() and holds(folder, "an audit"):
        return _without_verdict(folder)
    try:
        stored = Stored.model_validate_json((folder / "audit.json").read_bytes())
    except OSError:
        raise InputError(f"{folder} holds no audit.json, so no verdict to compare") from None
    except ValidationError as error:
        why = explain(error, "key", Stored.model_fields)
        raise InputError(f"{folder / 'audit.json'} is not an audit's: {why}") from None
    if stored.format > AUDIT_FORMAT:
        raise InputError(f"{folder} was written by a newer trainrecon; upgrade to read it")
    return stored


def _labels(folders: Sequence[Path]) -> list[str]:
    """The folders' names, or as much of their paths as tells them apart."""
    paths = [folder.resolve() for folder in folders]
    above = commonpath([path.parent for path in paths])
    alike = len({path.name for path in paths}) < len(paths)
    return [printable(str(path.relative_to(above)) if alike else path.name) for path in paths]


def _cautions(audits: list[Stored]) -> list[str]:
    differences = {
        "train_data_sha256": "were given different training files",
        "control_data_sha256": "were given different controls",
        "exposure_method": "measured exposure in different ways",
        "tolerate": "tolerate different shares of exposed files",
    }
    return [
        f"These audits {told}, so compare their figures with care."
        for key, told in differences.items()
        if len({getattr(audit, key) for audit in audits} - {None}) > 1
    ]


class Comparison:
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
        """In an audit's own folder, the page goes beside that audit's report."""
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
            title=f"{len(named)} audit{'s' * (len(named) > 1)}, side by side",
            audits=named,
            ship=SHIP,
            rows=self.rows,
            cautions=self.cautions,
            curves=curves,
        )
        write_atomically(path, page.encode(errors="backslashreplace"))
        return path
