"""The report of one or more runs: one HTML file, with its figures and tables beside it."""

from collections.abc import Sequence
from pathlib import Path

from bench.identity import digest, sources_digest
from bench.report.components import cast
from bench.report.conformance import conformance
from bench.report.exports import export_rankings, export_tables
from bench.report.figures import draw_figures
from bench.report.merge import merge, summarise
from bench.report.page import run_page, summary_page
from bench.report.panels import MARK, is_our_figure
from bench.report.ranking import cut_short, rankings
from bench.report.tracks import protocol_of
from bench.running.thumbnails import SHELF
from bench.storage.folders import REPORT, RUN, SUMMARY, holds, prepare_folder
from bench.storage.ownership import MENDED
from bench.storage.privacy import has_private_cells
from bench.storage.results import Results
from bench.storage.store import IGNORE_FILE, is_private, write_atomically


def write_report(runs: Sequence[Results], folder: Path, baseline: str | None = None) -> Path:
    """A report that shows the user's images makes its folder private, and has a summary."""
    cells, samples = merge(runs)
    private = has_private_cells(cells) or is_private(folder)
    prepare_folder(folder, RUN if holds(folder, "a run") else REPORT, private)
    summary = summarise(cells)
    sections = draw_figures(cells, samples, summary)
    for stale in folder.glob(f"figures/{MARK}*"):
        if is_our_figure(stale):
            stale.unlink()
    for panel in (panel for section in sections for panel in section.panels):
        write_atomically(folder / "figures" / f"{panel.name}.png", panel.png)
        write_atomically(folder / "figures" / f"{panel.name}.pdf", panel.pdf)
    ranked, followed = rankings(cells, baseline), conformance(runs, cells)
    notes = cut_short(cells) + ([followed.sentence] if followed else [])
    for name, text in (export_tables(summary) | export_rankings(ranked, notes)).items():
        write_atomically(folder / "tables" / name, text.encode())
    title = " + ".join(dict.fromkeys(run.folder.resolve().name for run in runs))
    page = run_page(title, cells, summary, sections, ranked, followed, cast(runs, cells), private)
    if private:
        shared = summary_page(cells, summary)
        write_atomically(folder / SUMMARY, shared.encode(errors="backslashreplace"))
    write_atomically(folder / "report.html", page.encode(errors="backslashreplace"))
    return folder / "report.html"


def _stamp(run: Results, baseline: str | None) -> bytes:
    """A digest of a run's tables, of its report's files, and of the code between them."""
    folder, protocol = run.folder, protocol_of([run])
    own = (*MENDED, *REPORT.names, *REPORT.patterns, f"{SHELF}/*", SUMMARY, IGNORE_FILE)
    places = [(folder, own), (Path(__file__).parent, ("*.py", "templates/*"))]
    places += [(protocol.published, ("*",))] if protocol else []
    files = [file for root, patterns in places for p in patterns for file in sorted(root.glob(p))]
    contents = {str(file): file.read_bytes() for file in files if file.is_file()}
    return digest(folder.resolve().name, baseline, sources_digest(contents)).encode()


def refresh_report(run: Results, baseline: str | None = None) -> None:
    """Write a run's report, unless it is whole and current: drawing is most of a rerun's time."""
    stamp = run.folder / ".report"
    if not stamp.is_file() or stamp.read_bytes() != _stamp(run, baseline):
        write_report([run], run.folder, baseline)
        write_atomically(stamp, _stamp(run, baseline))
