"""What an audit gives back, and the files that it writes."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image, ImageDraw

from bench.audit.attacking import CONFIDENT
from bench.audit.audited_model import AuditedModel
from bench.audit.verdict import Evidence, judge
from bench.errors import printable
from bench.pipeline.jobs import versions
from bench.report.exports import csv_text, spreadsheet_text
from bench.report.page import render
from bench.scoring.cell import image_columns
from bench.scoring.exposure import FALSE_ALARMS
from bench.scoring.images import Matches, unmatched
from bench.scoring.pictures import GAP, png, tile
from bench.storage.store import write_atomically
from bench.storage.tables import FORMAT_KEY, TABLE_FORMAT, write_table

AUDIT_FORMAT = CANDIDATES_FORMAT = 1
PER_ROW, ON_THE_SHEET, ON_THE_PAGE, LISTED = 12, 480, 60, 500
SCORED_FILES = ("leaks.csv", "files.csv", "scores.parquet", "matches.png")


@dataclass(frozen=True)
class Audit:
    """`summary` is what audit.json holds, and `files` what files.csv does, given training data."""

    verdict: str
    reasons: list[str]
    summary: dict[str, Any] = field(repr=False)
    candidates: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    files: pd.DataFrame | None = field(repr=False)


def _matches(evidence: Evidence) -> Matches:
    assert evidence.data
    recovery = evidence.recovery
    return recovery.matches if recovery else unmatched(len(evidence.data.members.names))


def _shares(evidence: Evidence, by_loss: bool = False) -> np.ndarray:
    """Each training file's exposure, or NaN."""
    assert evidence.data
    exposing, membership = evidence.exposing, evidence.membership
    if exposing and membership:
        return exposing.shares(membership.loss if by_loss else membership.main)
    return np.full(len(evidence.data.members.names), np.nan)


def _files(evidence: Evidence) -> pd.DataFrame | None:
    if not (evidence.data and (evidence.recovery or evidence.membership)):
        return None
    matches, shares = _matches(evidence), _shares(evidence)
    columns = {
        "file": [printable(name) for name in evidence.data.members.names],
        "recovered": matches.recovered,
        "exposure": shares,
        "exposed": shares > 1 - FALSE_ALARMS,
        "candidate": np.where(matches.identified, matches.identifying, matches.candidate),
        "ssim": matches.ssim,
        "rival_ssim": matches.rival_ssim,
        "identified": matches.identified,
    }
    if evidence.recovery and evidence.recovery.embeddings is not None:
        columns["embedding_recovered"] = evidence.recovery.embeddings
    order = ["recovered", "identified", "exposure", "ssim"]
    return pd.DataFrame(columns).sort_values(order, ascending=False, ignore_index=True)


def _figures(evidence: Evidence) -> dict[str, Any]:
    facts = dict(evidence.data.facts) if evidence.data else {}
    if evidence.exposing and evidence.exposing.labelled:
        facts["accuracy"] = evidence.exposing.labelled.accuracy
    if recovery := evidence.recovery:
        facts |= {
            "recovered": int(recovery.matches.recovered.sum()),
            "near_exact": int(recovery.matches.near_exact.sum()),
            "false_recovered": int(recovery.decoys.recovered.sum()),
            "identified": int(recovery.matches.identified.sum()),
            "false_identified": int(recovery.decoys.identified.sum()),
            "decoys": len(recovery.decoys.recovered),
        }
        if recovery.embeddings is not None:
            facts["embeddings_recovered"] = int(recovery.embeddings.sum())
            facts["embeddings_false_recovered"] = recovery.false_embeddings
    if membership := evidence.membership:
        main, loss = membership.main, membership.loss
        facts |= {
            "tolerate": membership.tolerate,
            "exposure_method": membership.method,
            "exposure_files": len(main.members),
            "exposure_controls": len(main.controls),
            "exposed": int((_shares(evidence) > 1 - FALSE_ALARMS).sum()),
            "exposure_rate": main.interval and main.rate,
            "exposure_interval": main.interval and list(main.interval),
            "exposure_auc": main.auc,
            "loss_exposed": int((_shares(evidence, by_loss=True) > 1 - FALSE_ALARMS).sum()),
            "loss_exposure_rate": loss.interval and loss.rate,
            "loss_auc": loss.auc,
            "source_auc": membership.source and membership.source.exposure.auc,
        }
    return facts


def conclude(audited: AuditedModel, evidence: Evidence, device: str, seconds: float) -> Audit:
    verdict, found, exposing = judge(evidence), evidence.found, evidence.exposing
    assumptions = list(audited.assumptions)
    for part in (evidence.data, exposing and exposing.labelled):
        assumptions += part.notes if part else []
    assumptions += exposing.views if exposing else []
    if evidence.survey and not (found and any("notes" in a["diagnostics"] for a in found.attacks)):
        assumptions += [f"auto: {note}." for note in evidence.survey.notes]
    for attack in found.attacks if found else ():
        notes = str(attack["diagnostics"].get("notes", "")).splitlines()
        assumptions += [f"{attack['name']}: {note}." for note in notes]
    summary = {
        "format": AUDIT_FORMAT,
        "verdict": verdict.word,
        "headline": verdict.headline,
        "found": verdict.found,
        "reasons": list(map(printable, verdict.reasons)),
        "assumptions": list(map(printable, assumptions)),
        "weights_sha256": audited.sha256,
        "attacks": found.attacks if found else [],
        "candidates": len(found.images) if found else 0,
        "confident": found.confident if found else 0,
        **_figures(evidence),
        "versions": versions(),
        "device": device,
        "seconds": round(seconds, 1),
    }
    empty = np.zeros((0, *audited.target.input_shape), np.float32), np.zeros(0, np.float32)
    images, confidence = (found.images, found.confidence) if found else empty
    return Audit(verdict.word, verdict.reasons, summary, images, confidence, _files(evidence))


def _contact_sheet(images: np.ndarray) -> bytes:
    if not len(images):
        page = Image.new("RGB", (240, 64), "white")
        ImageDraw.Draw(page).text((120, 32), "no candidates", "black", anchor="mm", font_size=18)
        return png(page)
    tiles = [tile(image) for image in images[:ON_THE_SHEET]]
    across, down = tiles[0].width + GAP, tiles[0].height + GAP
    size = across * min(PER_ROW, len(tiles)), down * -(-len(tiles) // PER_ROW)
    page = Image.new("RGB", size, "white")
    for index, image in enumerate(tiles):
        page.paste(image, (index % PER_ROW * across, index // PER_ROW * down))
    return png(page)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    table = table.assign(file=table.file.map(spreadsheet_text)).astype(object)
    table = table.where(table.notna(), "")
    write_atomically(path, csv_text([table.columns, *table.itertuples(index=False)]).encode())


def _write_scores(files: pd.DataFrame, evidence: Evidence, folder: Path) -> None:
    assert evidence.data
    leaks, every, scores, picture = (folder / name for name in SCORED_FILES)
    recovered = files[files.recovered].sort_values("ssim", ascending=False)
    _write_csv(recovered[["file", "candidate", "ssim", "rival_ssim"]], leaks)
    _write_csv(files, every)
    matches, names = _matches(evidence), map(printable, evidence.data.members.names)
    columns = {"file": list(names), "candidate": matches.candidate, **image_columns(matches)}
    table = pa.table(columns, metadata={FORMAT_KEY: str(TABLE_FORMAT)})
    write_table(table.sort_by("file"), scores)
    if evidence.recovery:
        write_atomically(picture, evidence.recovery.picture)


def write_audit(audit: Audit, evidence: Evidence, title: str, folder: Path) -> None:
    """audit.json goes last, so a pipeline that finds it finds the rest."""
    buffer = io.BytesIO()
    np.savez(buffer, images=audit.candidates, confidence=audit.confidence, format=CANDIDATES_FORMAT)
    write_atomically(folder / "candidates.npz", buffer.getvalue())
    write_atomically(folder / "candidates.png", _contact_sheet(audit.candidates))
    for name in SCORED_FILES:  # an earlier audit's, which these candidates outdate
        (folder / name).unlink(missing_ok=True)
    leaking = []
    if audit.files is not None:
        _write_scores(audit.files, evidence, folder)
        marks = audit.files.filter(["identified", "exposed", "embedding_recovered"])
        leaking = audit.files[marks.any(axis=1)].to_dict("records")
    page = render(
        "audit.html",
        title=printable(title),
        facts=audit.summary,
        headline=audit.summary["headline"],
        advice=judge(evidence).advice,
        picture=evidence.recovery.picture if evidence.recovery and len(audit.candidates) else None,
        tiles=[png(tile(image)) for image in audit.candidates[:ON_THE_PAGE]],
        confidence=audit.confidence,
        confident_from=CONFIDENT,
        leaking=leaking[:LISTED],
        unlisted=len(leaking[LISTED:]),
    )
    write_atomically(folder / "report.html", page.encode(errors="backslashreplace"))
    strict = json.loads(json.dumps(audit.summary), parse_constant=lambda _: None)
    write_atomically(folder / "audit.json", (json.dumps(strict, indent=2) + "\n").encode())
