"""The files that an audit writes."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image, ImageDraw

from bench.audit.checks.evidence import Evidence
from bench.audit.conclusion import Audit, file_table
from bench.audit.folder import RESULT_FILE
from bench.audit.pages.report import report_page, summary_page
from bench.audit.request import AuditRequest
from bench.errors import printable
from bench.report.exports import spreadsheet_text
from bench.scoring.cell import image_columns
from bench.scoring.pictures import GAP, png, tile
from bench.storage.folders import AUDIT, prepare_folder
from bench.storage.schemas import FORMAT_KEY, TABLE_FORMAT
from bench.storage.store import write_atomically
from bench.storage.tables import write_table

CANDIDATES_FORMAT = 1
PER_ROW = 12
ON_THE_SHEET = 480
SCORED_FILES = ("leaks.csv", "files.csv", "scores.parquet", "matches.png")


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
    table = table.assign(file=table.file.map(spreadsheet_text))
    write_atomically(path, table.to_csv(index=False, lineterminator="\r\n").encode())


def _write_scores(files: pd.DataFrame, evidence: Evidence, folder: Path) -> None:
    """Write the files' scores. matches.png shows training images only if their pictures leak."""
    assert evidence.data
    leaks, every, scores, picture = (folder / name for name in SCORED_FILES)
    recovered = files[files.recovered.fillna(False)].sort_values("ssim", ascending=False)
    _write_csv(recovered[["file", "candidate", "ssim", "rival_ssim"]], leaks)
    _write_csv(files, every)
    matches, names = evidence.matches, map(printable, evidence.data.members.names)
    columns = {"file": list(names), "candidate": matches.candidate, **image_columns(matches)}
    table = pa.table(columns, metadata={FORMAT_KEY: str(TABLE_FORMAT)})
    write_table(table.sort_by("file"), scores)
    if evidence.recovery and evidence.recovery.clear:
        write_atomically(picture, evidence.recovery.picture)
    else:
        write_atomically(picture, _notice("no match to show"))


def write_audit(audit: Audit, request: AuditRequest, evidence: Evidence, folder: Path) -> None:
    """Write every output. audit.json goes last, so a pipeline that finds it finds the rest."""
    prepare_folder(folder, AUDIT, private=True)
    buffer = io.BytesIO()
    np.savez(buffer, images=audit.candidates, confidence=audit.confidence, format=CANDIDATES_FORMAT)
    write_atomically(folder / "candidates.npz", buffer.getvalue())
    write_atomically(folder / "candidates.png", _contact_sheet(audit.candidates))
    if audit.files is not None:
        _write_scores(audit.files, evidence, folder)
    unwritten = [name for name in SCORED_FILES if not (folder / name).exists()]
    candidates = audit.candidates, audit.confidence
    if evidence.data:  # so that the advice's code reads the split that the audit read
        paths = evidence.data.reader.paths
        request = replace(request, train_data=paths["train"], control_data=paths["control"])
    pages = {
        "report.html": report_page(
            audit.result, request, file_table(evidence), evidence, *candidates, unwritten
        ),
        "summary.html": summary_page(audit.result, request),
    }
    for name, page in pages.items():
        write_atomically(folder / name, page.encode(errors="backslashreplace"))
    write_atomically(folder / RESULT_FILE, audit.result.to_json().encode())
