"""From the evidence to what an audit gives back: its result, its candidates and its files."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.audit.checks.evidence import REWOUND, Evidence, judge
from bench.audit.checks.recording import record_figures
from bench.audit.pages.advice import advice
from bench.audit.pages.overview import headline
from bench.audit.pages.scope import scope
from bench.audit.request import AuditRequest, short_name
from bench.audit.result import AUDIT_FORMAT, AuditResult
from bench.audit.verdict import decide
from bench.errors import printable
from bench.models.loading import LoadedModel
from bench.pipeline.jobs import versions
from bench.scoring.exposure import FALSE_ALARMS


@dataclass(frozen=True)
class Audit:
    """A finished audit. `files` is what files.csv holds, given training data."""

    verdict: str
    reasons: list[str]
    result: AuditResult = field(repr=False)
    candidates: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    files: pd.DataFrame | None = field(repr=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What audit.json holds."""
        return self.result.to_dict()


def _marks(marked: np.ndarray, tested: np.ndarray) -> pd.arrays.BooleanArray:
    """Return the marks, with no value for a file that was not tested."""
    return pd.arrays.BooleanArray(marked.astype(bool), ~tested)


def file_table(evidence: Evidence) -> pd.DataFrame | None:
    """Return a row for each training file, the worst first, indexed by its place in the data."""
    if not (evidence.data and (evidence.recovery or evidence.membership)):
        return None
    matches, sought = evidence.matches, evidence.sought
    shares = np.full(len(evidence.data.members), np.nan)
    if evidence.measurement and evidence.membership:
        shares = evidence.measurement.shares(evidence.membership.main)
    columns = {
        "file": [printable(name) for name in evidence.data.members.names],
        "recovered": _marks(matches.recovered, sought),
        "exposure": shares,
        "exposed": _marks(shares > 1 - FALSE_ALARMS, np.isfinite(shares)),
        "candidate": np.where(matches.identified, matches.identifying, matches.candidate),
        "ssim": np.where(sought, matches.ssim, np.nan),
        "rival_ssim": matches.rival_ssim,
        "identified": _marks(matches.identified, sought),
    }
    if evidence.recovery and evidence.recovery.embeddings is not None:
        columns["embedding_recovered"] = _marks(evidence.recovery.embeddings, sought)
    order = ["recovered", "identified", "exposure", "ssim"]
    return pd.DataFrame(columns).sort_values(order, ascending=False)


def _assumptions(model: LoadedModel, evidence: Evidence) -> list[str]:
    lines = list(model.assumptions)
    if evidence.data:
        lines += evidence.data.notes
    if evidence.measurement and evidence.fit:
        lines += evidence.fit.notes + evidence.measurement.assumptions
    attacks = evidence.found.attacks if evidence.found else []
    if evidence.survey and not any("notes" in attack.diagnostics for attack in attacks):
        lines += [f"auto: {note}." for note in evidence.survey.notes]
    for attack in attacks:
        notes = str(attack.diagnostics.get("notes", "")).splitlines()
        lines += [f"{attack.name}: {note}." for note in notes]
    return [printable(line) for line in lines]


def conclude(
    request: AuditRequest, command: str, model: LoadedModel, evidence: Evidence, seconds: float
) -> Audit:
    """Judge the evidence, and gather the result."""
    checks, remarks = judge(evidence)
    remarks = [replace(remark, text=printable(remark.text)) for remark in remarks]
    verdict = decide(checks, remarks)
    leaks = [name for name, check in checks.items() if check.status == "found"]
    start = evidence.start(model.target)
    result = AuditResult(
        format=AUDIT_FORMAT,
        verdict=verdict,
        finished=evidence.finished,
        found=leaks,
        checks=checks,
        remarks=remarks,
        reasons=[remark.text for remark in remarks],
        assumptions=_assumptions(model, evidence),
        model=printable(request.model_name),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        command=printable(command),
        weights_sha256=model.sha256,
        fine_tuned=model.target.base_model is not None,
        base=short_name(model.base_name),
        start=start.name if start else None,
        start_rewound=start is not None and start.name == REWOUND,
        versions=versions(),
        device=request.device,
        seconds=round(seconds, 1),
    )
    record_figures(result, evidence)
    result.headline, result.scope = headline(result), scope(result)
    result.advice = [f"{step.title} {step.text}" for step in advice(result, request)]

    images = np.zeros((0, *model.target.input_shape), np.float32)
    confidence = np.zeros(0, np.float32)
    if evidence.found:
        images, confidence = evidence.found.images, evidence.found.confidence
    table = file_table(evidence)
    files = None if table is None else table.reset_index(drop=True)
    return Audit(verdict, result.reasons, result, images, confidence, files)
