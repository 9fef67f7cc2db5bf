"""An audit's two pages: report.html for its owner, and summary.html for anyone."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bench.audit.checks.evidence import Evidence
from bench.audit.checks.pictures.attacking import CONFIDENT
from bench.audit.pages.advice import advice
from bench.audit.pages.coverage import checks, coverage
from bench.audit.pages.figures import figures
from bench.audit.pages.overview import answers
from bench.audit.pages.rendering import curves, render
from bench.audit.request import AuditRequest
from bench.audit.result import AuditResult
from bench.audit.spelling import as_a_command, masked
from bench.datasets.arrays import as_pixels
from bench.datasets.fitting import pillow_images
from bench.scoring.pictures import png, tile

# The most of each that a page shows.
MOST_REBUILT = 300
MOST_EXPOSED = 24
MOST_CANDIDATES = 60
MOST_CLASSES = 100
SIDE = 160  # pixels: a smaller picture is enlarged without smoothing
OUTPUTS = {
    "summary.html": "the verdict and its figures, safe to pass on.",
    "audit.json": "the same for a program, with all that was assumed.",
    "files.csv": "every training file, with its scores.",
    "leaks.csv": "the recovered files.",
    "scores.parquet": "all the scores of matching.",
    "matches.png": "if pictures leak, the best matches, each with the unseen image most like it.",
    "candidates.png": "a sheet of the attacks' guesses.",
    "candidates.npz": "those guesses as an array.",
}


@dataclass(frozen=True)
class Shown:
    """A training file on the page."""

    name: str
    picture: bytes
    caption: str = ""
    reconstruction: bytes = b""


def _picture(pixels: np.ndarray) -> bytes:
    image = pillow_images(as_pixels(pixels[None]).clip(0, 1))[0]
    if (factor := -(-SIDE // max(image.size))) > 1:
        larger = image.width * factor, image.height * factor
        return png(image.resize(larger, Image.Resampling.NEAREST))
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=85, method=1)
    return buffer.getvalue()


def _above(share: float) -> str:
    return "above every control" if share == 1 else f"above {share:.1%} of the controls"


def _leaking(
    result: AuditResult, files: pd.DataFrame | None, evidence: Evidence, candidates: np.ndarray
) -> dict[str, Any]:
    """Return the files to show, for the leaks that were found: chance marks a few in any audit."""
    if files is None or not evidence.data:
        return {"rebuilt": [], "embedded": [], "exposed": [], "unpictured": 0}
    pixels, found = evidence.data.members.pixels, result.found or []
    marks = {"pictures": "identified", "embeddings": "embedding_recovered", "membership": "exposed"}
    rebuilt, embedded, exposed = (
        files[files[column].fillna(False)] if kind in found else files[:0]
        for kind, column in marks.items()
    )
    leaking = {*rebuilt.index, *embedded.index, *exposed.index}
    if "membership" in found and evidence.measurement and evidence.membership:
        scores = evidence.measurement.scores(evidence.membership.main)
        exposed = exposed.iloc[np.argsort(-scores[exposed.index], kind="stable")]
    rebuilt, embedded, exposed = (
        rebuilt[:MOST_REBUILT],
        embedded[:MOST_EXPOSED],
        exposed[:MOST_EXPOSED],
    )

    def shown(row: Any, caption: str = "", reconstruction: bytes = b"") -> Shown:
        return Shown(row.file, _picture(pixels[row.Index]), caption, reconstruction)

    return {
        "rebuilt": [
            shown(
                row,
                f"recovered, SSIM {row.ssim:.2f}" if row.recovered else "identified",
                _picture(candidates[row.candidate]),
            )
            for row in rebuilt.itertuples()
        ],
        "embedded": [shown(row) for row in embedded.itertuples()],
        "exposed": [shown(row, _above(row.exposure)) for row in exposed.itertuples()],
        "unpictured": len(leaking - {*rebuilt.index, *embedded.index, *exposed.index}),
    }


def _common(result: AuditResult, request: AuditRequest) -> dict[str, Any]:
    return {
        "result": result,
        "answers": answers(result),
        "checks": checks(result),
        "coverage": coverage(result),
        "figures": figures(result),
        "steps": advice(result, request),
    }


def _dated(title: str, result: AuditResult) -> str:
    return f"{title}, {str(result.date)[:16].replace('T', ' ')} UTC"


def report_page(
    result: AuditResult,
    request: AuditRequest,
    files: pd.DataFrame | None,
    evidence: Evidence,
    candidates: np.ndarray,
    confidence: np.ndarray,
    unwritten: list[str],
) -> str:
    """Return report.html. `files` is indexed by each file's place in the evidence."""
    scores = {f"by {result.exposure_method}": result.exposure_curve}
    scores |= {"by the loss": result.loss_exposure_curve}  # a weaker score, for comparison
    classes = sorted(result.exposure_by_class.items(), key=lambda e: -e[1].exposed / e[1].files)
    return render(
        "audit.html",
        title=_dated(f"Audit of {result.model}", result),
        curves=curves(scores.items()),
        classes=classes[:MOST_CLASSES],
        tiles=[png(tile(image)) for image in candidates[:MOST_CANDIDATES]],
        confidence=confidence,
        confident_from=CONFIDENT,
        outputs={name: caption for name, caption in OUTPUTS.items() if name not in unwritten},
        **_leaking(result, files, evidence, candidates),
        **_common(result, request),
    )


def summary_page(result: AuditResult, request: AuditRequest) -> str:
    """Return summary.html, which holds no private remark and no path."""
    request = masked(request)
    reasons = [remark.text for remark in result.remarks if not remark.private]
    return render(
        "summary.html",
        title=_dated(f"Summary of the audit of {result.model}", result),
        command=as_a_command(request),
        reasons=reasons,
        withheld=len(result.reasons) - len(reasons),
        **_common(result, request),
    )
