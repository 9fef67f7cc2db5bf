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

from bench.audit.pages.report import report_page, summary_page
from bench.audit.request import AuditRequest
from bench.audit.result import facts_of
from bench.audit.verdict import Evidence, judge
from bench.errors import printable
from bench.models.loading import AuditedModel
from bench.report.exports import csv_text, spreadsheet_text
from bench.scoring.cell import image_columns
from bench.scoring.exposure import FALSE_ALARMS
from bench.scoring.images import Matches, unmatched
from bench.scoring.pictures import GAP, png, tile
from bench.storage.folders import AUDIT, prepare_folder
from bench.storage.store import write_atomically
from bench.storage.tables import FORMAT_KEY, TABLE_FORMAT, write_table

CANDIDATES_FORMAT = 1
PER_ROW, ON_THE_SHEET = 12, 480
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


def _files(evidence: Evidence) -> pd.DataFrame | None:
    """The worst first, indexed by their places in the evidence."""
    if not (evidence.data and (evidence.recovery or evidence.membership)):
        return None
    matches, shares = _matches(evidence), np.full(len(evidence.data.members.names), np.nan)
    if evidence.exposing and evidence.membership:
        shares = evidence.exposing.shares(evidence.membership.main)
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
    return pd.DataFrame(columns).sort_values(order, ascending=False)


def conclude(
    request: AuditRequest, audited: AuditedModel, evidence: Evidence, seconds: float
) -> Audit:
    verdict, found, files = judge(evidence), evidence.found, _files(evidence)
    summary = facts_of(request, audited, evidence, verdict) | {"seconds": round(seconds, 1)}
    files = None if files is None else files.reset_index(drop=True)
    empty = np.zeros((0, *audited.target.input_shape), np.float32), np.zeros(0, np.float32)
    images, confidence = (found.images, found.confidence) if found else empty
    return Audit(verdict.word, verdict.reasons, summary, images, confidence, files)


def _notice(text: str) -> bytes:
    page = Image.new("RGB", (240, 64), "white")
    ImageDraw.Draw(page).text((120, 32), text, "black", anchor="mm", font_size=18)
    return png(page)


def _contact_sheet(images: np.ndarray) -> bytes:
    if not len(images):
        return _notice("no candidates")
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
    """matches.png shows training images only if their pictures leak."""
    assert evidence.data
    leaks, every, scores, picture = (folder / name for name in SCORED_FILES)
    recovered = files[files.recovered].sort_values("ssim", ascending=False)
    _write_csv(recovered[["file", "candidate", "ssim", "rival_ssim"]], leaks)
    _write_csv(files, every)
    matches, names = _matches(evidence), map(printable, evidence.data.members.names)
    columns = {"file": list(names), "candidate": matches.candidate, **image_columns(matches)}
    table = pa.table(columns, metadata={FORMAT_KEY: str(TABLE_FORMAT)})
    write_table(table.sort_by("file"), scores)
    if evidence.recovery and evidence.recovery.clear:
        write_atomically(picture, evidence.recovery.picture)
    else:
        write_atomically(picture, _notice("no match to show"))


def write_audit(audit: Audit, evidence: Evidence, folder: Path) -> None:
    """audit.json goes last, so a pipeline that finds it finds the rest."""
    prepare_folder(folder, AUDIT, private=True)
    buffer = io.BytesIO()
    np.savez(buffer, images=audit.candidates, confidence=audit.confidence, format=CANDIDATES_FORMAT)
    write_atomically(folder / "candidates.npz", buffer.getvalue())
    write_atomically(folder / "candidates.png", _contact_sheet(audit.candidates))
    if audit.files is not None:
        _write_scores(audit.files, evidence, folder)
    unwritten = [name for name in SCORED_FILES if not (folder / name).exists()]
    candidates = audit.candidates, audit.confidence
    pages = {
        "report.html": report_page(
            audit.summary, _files(evidence), evidence, *candidates, unwritten
        ),
        "summary.html": summary_page(audit.summary, evidence),
    }
    for name, page in pages.items():
        write_atomically(folder / name, page.encode(errors="backslashreplace"))
    strict = json.loads(json.dumps(audit.summary), parse_constant=lambda _: None)
    write_atomically(folder / "audit.json", (json.dumps(strict, indent=2) + "\n").encode())
