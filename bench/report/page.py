"""Rendering the HTML pages. Everything is escaped, and everything they need is inside them."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from bench.report.components import Part
from bench.report.conformance import Conformance
from bench.report.exports import presented
from bench.report.figures import Section
from bench.report.ranking import HEADER, Ranking, cut_short, marks, unranked
from bench.storage.privacy import stand_ins

NAMES = ("dataset", "victim", "n", "attack")
FIRST_FIGURES = ("margin", "sheet")  # stand before the leaderboard
PICTURE_BYTES = 8_000_000  # for all galleries, which keeps a page of 1,000 cells under 20 MB


def data_uri(content: bytes) -> str:
    kind = "webp" if content.startswith(b"RIFF") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    environment.tests["missing"] = pd.isna
    return environment.get_template(template).render(**values)


def _picture(row: dict[str, Any], allowance: float) -> bytes | None:
    """The cell's picture; at half size and lossy if it is past its share."""
    if pd.isna(row["picture"]):
        return None
    try:
        content = (Path(row["folder"]) / "pictures" / Path(row["picture"]).name).read_bytes()
        image = Image.open(io.BytesIO(content))
        if len(content) <= allowance:
            return content
        buffer = io.BytesIO()
        image.reduce(2).save(buffer, "WEBP", quality=75, method=1)
    except OSError:
        return None
    return buffer.getvalue()


def _galleries(scored: pd.DataFrame) -> tuple[dict[str, list[dict[str, Any]]], int]:
    """Pictures by victim, and how many did not fit. The best cells are served first."""
    pictures, room, left_out = {}, PICTURE_BYTES, 0
    ranked = scored.sort_values(
        ["recovered", "identified"], ascending=False, kind="stable"
    ).to_dict("records")
    for index, row in enumerate(ranked):
        content = _picture(row, room / (len(ranked) - index)) if room > 0 else None
        left_out += room <= 0
        if content:
            pictures[row["cell"]], room = row | {"image": content}, room - len(content)
    galleries = {}
    for (dataset, victim, n, seed), group in scored.groupby(
        ["dataset", "victim", "n", "seed"], sort=False
    ):
        order = group.sort_values(["knowledge", "recovered", "ssim_mean"], ascending=False).cell
        if shown := [pictures[cell] for cell in order if cell in pictures]:
            galleries[f"{dataset} · {victim} · n = {n} · seed {seed}"] = shown
    return galleries, left_out


def summary_page(cells: pd.DataFrame, summary: pd.DataFrame) -> str:
    """The leaderboard alone, with no image and no name of the user's files."""
    columns, rows = presented(summary.replace(stand_ins(cells)))
    unscored = int(((cells.status != "ok") | cells.outdated).sum())
    title = "Summary of a run"
    return render("run_summary.html", title=title, columns=columns, rows=rows, unscored=unscored)


def run_page(
    title: str,
    cells: pd.DataFrame,
    summary: pd.DataFrame,
    sections: Sequence[Section],
    rankings: Sequence[Ranking],
    conformance: Conformance | None,
    cast: Sequence[Part],
    private: bool,
) -> str:
    scored = cells[(cells.status == "ok") & ~cells.outdated]
    tracks: dict[str | None, list[Ranking]] = {}
    for ranking in rankings:
        tracks.setdefault(ranking.track, []).append(ranking)
    columns, rows = presented(summary)
    galleries, left_out = _galleries(scored)
    pictured = [cell for gallery in galleries.values() for cell in gallery]
    anchors = {tuple(cell[key] for key in NAMES): cell["cell"] for cell in reversed(pictured)}
    rows = [row | {"picture": anchors.get(tuple(row[key] for key in NAMES))} for row in rows]
    blind = [
        cell
        for cell in pictured
        if cell["recovered"] and cell["knowledge"] == "weights" and not cell["variant"]
    ]
    sizes = sorted(set(summary.n))
    machines = [
        f"{row.device}, {row.threads:.0f} thread(s): "
        + ", ".join(f"{name} {version}" for name, version in json.loads(row.versions).items())
        for row in scored.drop_duplicates(["versions", "device", "threads"]).itertuples()
    ]
    return render(
        "run.html",
        title=title,
        private=private,
        counts=cells.status[~cells.outdated].value_counts().to_dict(),
        false_recovered=int(scored.false_recovered.sum()),
        decoys=int(scored.decoys.sum()),
        attacks=cells.attack[~cells.outdated & ~cells.oracle_tuned].nunique(),
        hero=max(blind, key=lambda cell: cell["recovered"], default=None),
        columns=columns,
        rows=rows,
        filters={key: list(dict.fromkeys(summary[key])) for key in NAMES} | {"n": sizes},
        conformance=conformance,
        asks={track.name: track.asks for track in conformance.protocol.tracks}
        if conformance
        else {},
        tracks=tracks,
        baselines=list(dict.fromkeys(each.baseline for each in rankings if each.baseline)),
        marks=marks(rankings) + cut_short(cells),
        unranked=unranked(cells),
        ranking_header=HEADER,
        few_controls=int(scored.few_controls.eq(True).sum()),
        near_copies=int(scored.near_copies.fillna(0).max()) if len(scored) else 0,
        sections=sections,
        galleries=galleries,
        pictures_left_out=left_out,
        problems=cells[(cells.status != "ok") | cells.reason.notna()]
        .sort_values("status", key=lambda s: s == "skipped", kind="stable")
        .to_dict("records"),
        cast=cast,
        first_figures=FIRST_FIGURES,
        machines=machines,
    )
