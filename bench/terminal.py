"""What a run shows in the terminal. Labels are printed as text, never as markup or codes."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from bench.errors import printable

SECONDS_BETWEEN_LINES = 15  # of progress, where no bar can be drawn
MOST_ROWS_DRAWN = 500  # a longer table is printed plainly, which is much faster


def _one_line(text: str) -> str:
    """Spell out line breaks too: one in a file's name could pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def is_watched() -> bool:
    """Whether all output goes to a person's terminal, and none into a pipe or a log.

    Only then may it name the user's images. Many CI services log a terminal, and set `CI`.
    """
    streams = sys.stdout, sys.stderr
    return all(stream and stream.isatty() for stream in streams) and not os.environ.get("CI")


def say(text: str, style: str | None = None, stderr: bool = False) -> None:
    """Print one line, as plain text in that rich style."""
    Console(stderr=stderr).print(Text(_one_line(text), style or ""), soft_wrap=True)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object] | None]) -> None:
    """Print a table. A row of None draws a line. In a pipe or a file, nothing is wrapped."""
    lines = [[_one_line(str(value)) for value in row or ()] for row in rows]
    if len(lines) > MOST_ROWS_DRAWN:
        plain = [header, *filter(None, lines)]
        widths = [max(map(len, column)) for column in zip(*plain, strict=True)]
        print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in plain))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(_one_line(name)), overflow="fold")
    for row in lines:
        if not row:
            table.add_section()
        else:
            table.add_row(*map(Text, row))
    Console(width=None if Console().is_terminal else 1000).print(table)


@contextlib.contextmanager
def stage(title: str, quiet: bool) -> Iterator[Callable[[float], None]]:
    """Name a stage of work, and yield a function that shows what share of it is done."""
    console, title = Console(stderr=True, quiet=quiet), _one_line(title)
    console.print(Text(title), soft_wrap=True)
    drawn, last_line = console.is_terminal, time.monotonic()
    columns = BarColumn(30), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not drawn
    ) as bars:
        bar = bars.add_task("", total=None)

        def show(share: float) -> None:
            nonlocal last_line
            bars.update(bar, completed=share, total=1 if share else None)
            if share and not drawn and time.monotonic() > last_line + SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.print(Text(f"{title}: {share:.0%}"), soft_wrap=True)

        yield show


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
        self._console.print(Text(_one_line(text)), soft_wrap=True)

    def begin(self, job: object, title: str) -> Callable[[float], None]:
        """Add a job's bar, and return the function that moves it."""
        bar = self._jobs[job] = self._bars.add_task(_one_line(title), total=None)
        return lambda share: self._bars.update(bar, completed=share, total=1 if share else None)

    def end(self, job: object) -> None:
        self._bars.remove_task(self._jobs.pop(job))

    def waiting_for_workers(self, waiting: bool) -> None:
        if waiting and not self._waiting:
            self._line("the cluster has no worker; waiting for one")
        self._waiting = waiting

    def finished(self, title: str, outcome: Mapping[str, Any]) -> None:
        """Print a cell's line: its count, or else its status and the reason."""
        self._done += 1
        self._bars.advance(self._overall)
        if "status" in outcome:
            result = f"{outcome['status']}: {outcome['reason']}"
        else:
            result = f"{outcome['recovered']} recovered in {outcome['attack_seconds']:.1f} s"
        self._line(f"[{self._done}/{self._total}] {title}: {result}")
