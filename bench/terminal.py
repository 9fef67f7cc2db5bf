"""What a run shows in the terminal. Labels are printed as text, never as markup."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 300  # a longer table is for the report


def say(text: str, style: str | None = None, stderr: bool = False) -> None:
    Console(stderr=stderr).print(Text(text, style or ""), soft_wrap=True)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object] | None]) -> None:
    """A row of None draws a line. In a pipe or a file, nothing is wrapped."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        if row is None:
            table.add_section()
        else:
            table.add_row(*(Text(str(value)) for value in row))
    Console(width=None if Console().is_terminal else 1000).print(table)


class Display:
    """A bar for the run, one for each running job, and a line for each finished cell."""

    def __init__(self, cells: int, pending: int, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet)
        self._bars = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
        )
        self._done, self._total, self._waiting = cells - pending, cells, False
        self._overall = self._bars.add_task("all cells", total=cells, completed=self._done)
        self._jobs: dict[object, TaskID] = {}

    def __enter__(self) -> "Display":
        self._line(f"{self._total} cells, {self._done} of them ready")
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def _line(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def begin(self, job: object, title: str) -> Callable[[float], None]:
        bar = self._jobs[job] = self._bars.add_task(title, total=None)
        return lambda share: self._bars.update(bar, completed=share, total=1 if share else None)

    def end(self, job: object) -> None:
        self._bars.remove_task(self._jobs.pop(job))

    def waiting_for_workers(self, waiting: bool) -> None:
        if waiting and not self._waiting:
            self._line("the cluster has no worker; waiting for one")
        self._waiting = waiting

    def finished(self, title: str, facts: Mapping[str, Any]) -> None:
        self._done += 1
        self._bars.advance(self._overall)
        if "status" in facts:
            result = f"{facts['status']}: {facts['reason']}"
        else:
            result = f"{facts['recovered']} recovered in {facts['attack_seconds']:.1f} s"
        self._line(f"[{self._done}/{self._total}] {title}: {result}")


def show_leaderboard(board: "pd.DataFrame") -> None:
    """Each contest's attacks in rank order, then what failed."""
    import pandas as pd

    def number(value: Any, form: str) -> str:
        return "" if pd.isna(value) else format(value, form)

    scored = board[board.status == "ok"]
    rows: list[Sequence[object] | None] = []
    for _, contest in scored.head(MOST_ROWS).groupby(
        ["dataset", "victim", "n", "seed"], sort=False
    ):
        ordered = contest.sort_values(
            ["oracle_tuned", "knowledge", "rank"], ascending=[True, False, True]
        )
        for row in ordered.itertuples():
            place = "oracle" if row.oracle_tuned else number(row.rank, ".0f")
            place += "" if row.knowledge == "weights" else "*"
            counts = (
                number(v, ".0f") for v in (row.recovered, row.false_recovered, row.near_exact)
            )
            measures = number(row.ssim_mean, ".2f"), number(row.attack_seconds, ".1f")
            rows.append(
                [row.dataset, row.victim, row.n, row.seed, place, row.attack, *counts, *measures]
            )
        rows.append(None)
    if rows:
        header = "dataset victim n seed rank attack recovered false exact SSIM sec"
        show_table(header.split(), rows)
    if len(scored) > MOST_ROWS:
        say(f"{len(scored) - MOST_ROWS} more rows are in the report")
    if (scored.knowledge != "weights").any():
        say("* knows the initial weights, and is ranked apart")
    if skipped := (board.status == "skipped").sum():
        say(f"{skipped} cell(s) skipped; the report gives the reasons")
    for row in board[board.status.isin(["failed", "timeout"])].head(MOST_ROWS).itertuples():
        title = f"{row.dataset} {row.victim} n={row.n} seed={row.seed} {row.attack}"
        say(f"{row.status}: {title}: {row.reason} ({row.log})", "red")
