"""Rendering the HTML pages. Everything is escaped, and everything they need is inside them."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from bench.report import wording
from bench.report.columns import shown_columns, with_threat
from bench.report.components import Description
from bench.report.conformance import Conformance
from bench.report.figures import Section
from bench.report.ranking import Ranking
from bench.storage.privacy import anonymous_labels

ROW_LABELS = ("dataset", "victim", "n", "attack")
FIRST_FIGURES = ("margin", "sheet")  # stand before the leaderboard
PICTURE_BYTES = 8_000_000  # for all galleries, which keeps a page of 1,000 cells under 20 MB


def data_uri(content: bytes) -> str:
    """Spell a PNG or WebP file so that a page can hold it."""
    kind = "webp" if content.startswith(b"RIFF") else "png"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    """Fill a template, with every value escaped."""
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
    """Read a cell's picture. Past its allowance of bytes, it is halved in size and made lossy."""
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
    """Return the cells' pictures by victim, and how many did not fit. The best are served first."""
    pictures, room, left_out = {}, PICTURE_BYTES, 0
    best_first = scored.sort_values(["recovered", "identified"], ascending=False, kind="stable")
    for index, row in enumerate(best_first.to_dict("records")):
        if room <= 0:
            left_out += 1
        elif content := _picture(row, room / (len(scored) - index)):
            pictures[row["cell"]] = row | {"image": content}
            room -= len(content)
    galleries = {}
    settings = scored.groupby(["dataset", "victim", "n", "seed"], sort=False)
    for (dataset, victim, n, seed), group in settings:
        order = group.sort_values(["knowledge", "recovered", "ssim_mean"], ascending=False).cell
        if shown := [pictures[cell] for cell in order if cell in pictures]:
            galleries[f"{dataset} · {victim} · n = {n} · seed {seed}"] = shown
    return galleries, left_out


def summary_page(cells: pd.DataFrame, summary: pd.DataFrame) -> str:
    """Render the leaderboard alone, with no image and no name of the user's files."""
    table = with_threat(summary.replace(anonymous_labels(cells)))
    return render(
        "run_summary.html",
        title="Summary of a run",
        columns=shown_columns(table),
        rows=table.to_dict("records"),
        unscored=int(((cells.status != "ok") | cells.outdated).sum()),
    )


def _leaderboard_values(summary: pd.DataFrame, pictured: list[dict[str, Any]]) -> dict[str, Any]:
    """Gather the leaderboard for the template. A row leads to the first picture of its cells."""
    table, labels_of = with_threat(summary), itemgetter(*ROW_LABELS)
    anchors = {labels_of(cell): cell["cell"] for cell in reversed(pictured)}
    filters = {key: list(dict.fromkeys(summary[key])) for key in ROW_LABELS}
    return {
        "columns": shown_columns(table),
        "rows": [
            row | {"picture": anchors.get(labels_of(row))} for row in table.to_dict("records")
        ],
        "filters": filters | {"n": sorted(filters["n"])},
    }


def _ranking_values(rankings: Sequence[Ranking], cells: pd.DataFrame) -> dict[str, Any]:
    tracks = defaultdict(list)
    for ranking in rankings:
        tracks[ranking.track].append(ranking)
    return {
        "tracks": tracks,
        "baselines": list(dict.fromkeys(each.baseline for each in rankings if each.baseline)),
        "notes": wording.mark_notes(rankings) + wording.cut_short_notes(cells),
        "unranked": wording.unranked_notes(cells),
        "wording": wording,
    }


def _machines(scored: pd.DataFrame) -> list[str]:
    """Describe each device, with its threads and versions, on which a cell was attacked."""
    lines = []
    for row in scored.drop_duplicates(["versions", "device", "threads"]).itertuples():
        versions = (f"{name} {version}" for name, version in json.loads(row.versions).items())
        lines.append(f"{row.device}, {row.threads:.0f} thread(s): {', '.join(versions)}")
    return lines


def _problems(cells: pd.DataFrame) -> list[dict[Any, Any]]:
    """List the cells with no score or an outdated one, those that were skipped last."""
    rows = cells[(cells.status != "ok") | cells.reason.notna()]
    return rows.sort_values("status", key=lambda s: s == "skipped", kind="stable").to_dict(
        "records"
    )


def run_page(
    title: str,
    cells: pd.DataFrame,
    summary: pd.DataFrame,
    sections: Sequence[Section],
    rankings: Sequence[Ranking],
    conformance: Conformance | None,
    components: Sequence[Description],
    private: bool,
) -> str:
    """Render the whole report."""
    current = cells[~cells.outdated]
    scored = current[current.status == "ok"]
    galleries, pictures_left_out = _galleries(scored)
    pictured = [cell for gallery in galleries.values() for cell in gallery]
    showcases = [
        cell
        for cell in pictured
        if cell["recovered"] and cell["knowledge"] == "weights" and not cell["variant"]
    ]
    tracks = conformance.protocol.tracks if conformance else ()
    return render(
        "run.html",
        title=title,
        private=private,
        conformance=conformance,
        asks={track.name: track.asks for track in tracks},
        **_ranking_values(rankings, cells),
        counts=current.status.value_counts().to_dict(),
        attacks=current.attack[~current.oracle_tuned].nunique(),
        false_recovered=int(scored.false_recovered.sum()),
        decoys=int(scored.decoys.sum()),
        few_controls=int(scored.few_controls.eq(True).sum()),
        near_copies=int(scored.near_copies.fillna(0).max()) if len(scored) else 0,
        **_leaderboard_values(summary, pictured),
        sections=sections,
        first_figures=FIRST_FIGURES,
        hero=max(showcases, key=itemgetter("recovered"), default=None),
        galleries=galleries,
        pictures_left_out=pictures_left_out,
        problems=_problems(cells),
        components=components,
        machines=_machines(scored),
    )
