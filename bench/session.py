"""A run from end to end: check the request, lock the folder, compute what is missing, report."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import psutil

from bench.catalog import Catalog
from bench.errors import InputError
from bench.execution.executors import Cluster, Executor, Serial, require_dask
from bench.execution.protocol import Conditions
from bench.grid import Choice, Grid, expand, override, read_grid
from bench.ledger import Ledger
from bench.plan import Cell, plan_cells, plan_settings
from bench.store import Store, prepare_folder
from bench.tables import Results, read_results
from bench.terminal import Display, warn

MAX_WORKERS = 256


@dataclass(frozen=True)
class Request:
    """A checked grid. `companions` are shown if they are stored, but never computed."""

    grid: Grid
    folder: Path
    cells: list[Cell]
    companions: list[Cell]


def check_count(flag: str, count: int | None, most: int = MAX_WORKERS) -> None:
    if count is not None and not 1 <= count <= most:
        raise InputError(f"--{flag} must be from 1 to {most}")


def check_device(device: str, here: bool = True) -> None:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"unknown device {device!r}; use cpu, cuda or cuda:N")
    if here and device != "cpu":
        import torch

        if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
            raise InputError(
                f"device {device!r}: torch finds {torch.cuda.device_count()} GPU(s) here"
            )


def _left_out(original: Grid, chosen: list[Choice], catalog: Catalog) -> list[Choice]:
    """The grid's own attacks that an override left out, as far as they can still be loaded."""
    entries = {choice.entry for choice in chosen}
    found: list[Choice] = []
    for table in original.attacks:
        with contextlib.suppress(InputError):
            found += [c for c in expand("attack", [table], catalog) if c.entry not in entries]
    return found


def prepare(
    source: str | Path | Mapping[str, Any],
    out: str | Path | None,
    plugins: Sequence[str | Path],
    **overrides: Any,
) -> Request:
    name, original = read_grid(source)
    catalog = Catalog([Path(plugin) for plugin in plugins])
    grid = override(original, catalog, **overrides)
    attacks = expand("attack", grid.attacks, catalog)
    settings = plan_settings(grid, catalog, len(attacks))
    cells = plan_cells(settings, attacks)
    if not cells:
        raise InputError("the grid has no cell: its `only` keys leave nothing")
    for failure in catalog.failures:
        warn(failure)
    companions = plan_cells(settings, _left_out(original, attacks, catalog))
    return Request(grid, Path(out or f"results/{name}"), cells, companions)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock however its holder ends."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        warn(f"another run is using {folder}; waiting for it to end")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def execute(
    request: Request,
    device: str = "cpu",
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Results:
    if workers is not None and scheduler:
        raise InputError("give --workers or --scheduler, not both")
    check_count("threads", threads)
    check_count("workers", workers)
    if workers or scheduler:
        require_dask()
    check_device(device, here=not scheduler)
    prepare_folder(request.folder)
    if workers and not threads:
        threads = max(1, (psutil.cpu_count(logical=False) or 1) // workers)
    conditions = Conditions(device, threads, request.grid.timeout, request.grid.memory_gb)

    from bench.report import refresh_report
    from bench.runner import Runner, restore

    store, ledger = (
        Store(request.folder),
        Ledger(request.folder, request.companions + request.cells),
    )
    with _locked(request.folder):
        store.sweep()
        restore([cell for cell in request.companions if not cell.setting.unsuited], store, ledger)
        pending = restore(request.cells, store, ledger)
        if pending:
            executor: Executor = (
                Cluster(conditions, workers, scheduler)
                if workers or scheduler
                else Serial(conditions)
            )
            with (
                contextlib.closing(executor),
                Display(len(request.cells), len(pending), quiet) as display,
            ):
                (request.folder / "report.html").unlink(missing_ok=True)  # stale from here on
                try:
                    ledger.write(now=True)
                    Runner(store, ledger, executor, display).run(pending)
                except KeyboardInterrupt:
                    ledger.write(now=True)
                    raise
        ledger.write(now=True)
        ledger.remove_stale_files()
        results = read_results(request.folder)
        refresh_report(results)
    return results
