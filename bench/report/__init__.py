"""The report of one or more runs: one HTML file, with its figures and tables beside it."""

from collections.abc import Sequence
from pathlib import Path

from bench.report.exports import export_tables
from bench.report.figures import draw_figures
from bench.report.merge import merge, summarise
from bench.report.page import run_page
from bench.store import write_atomically
from bench.tables import Results

MARK = "trainrecon-"  # starts the name of each exported figure, so that only ours are replaced


def write_report(runs: Sequence[Results], folder: Path) -> Path:
    cells, samples = merge(runs)
    summary = summarise(cells)
    sections = draw_figures(cells, samples, summary)
    for stale in folder.glob(f"figures/{MARK}*"):
        stale.unlink(missing_ok=True)
    for panel in (panel for section in sections for panel in section.panels):
        write_atomically(folder / "figures" / f"{MARK}{panel.name}.png", panel.png)
        write_atomically(folder / "figures" / f"{MARK}{panel.name}.pdf", panel.pdf)
    for suffix, text in export_tables(summary).items():
        write_atomically(folder / "tables" / f"leaderboard.{suffix}", text.encode())
    title = " + ".join(dict.fromkeys(run.folder.resolve().name for run in runs))
    write_atomically(folder / "report.html", run_page(title, cells, summary, sections).encode())
    return folder / "report.html"
