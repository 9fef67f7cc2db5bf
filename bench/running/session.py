"""A run from end to end: check the request, lock the folder, compute what is missing, report."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from bench.errors import InputError
from bench.machine import check_count, check_device, cores
from bench.planning.request import Request
from bench.running.executors import require_dask, start_executor
from bench.running.ledger import Ledger
from bench.running.messages import Conditions
from bench.running.runner import Runner, forget_outdated, restore
from bench.running.sandbox import require_process_groups
from bench.running.thumbnails import keep_lineups
from bench.storage.about import read_about
from bench.storage.folders import RUN, SUMMARY, prepare_folder, refuse_holding, sweep
from bench.storage.ownership import LOCK, is_ours
from bench.storage.results import Results, read_results
from bench.storage.store import Store, is_private
from bench.storage.tables import OUTDATED
from bench.terminal import Display, warn


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system releases the lock however its holder ends."""
    lock = filelock.FileLock(folder / LOCK)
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
    report: Callable[[Results, str | None], None],
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Results:
    """`report` is called with the finished tables, while the folder is still locked."""
    require_process_groups()
    if workers is not None and scheduler:
        raise InputError("give --workers or --scheduler, not both")
    check_count("threads", threads)
    check_count("workers", workers)
    if scheduler:
        require_dask()
    check_device(request.device, here=not scheduler)
    refuse_holding(request.folder, "an audit")
    prepare_folder(request.folder, RUN, request.private or is_private(request.folder))
    if workers and not threads:
        threads = max(1, cores() // workers)
    conditions = Conditions(request.device, threads, request.grid.timeout, request.grid.memory_gb)

    with _locked(request.folder):
        store, ledger = Store(request.folder), Ledger(request)
        sweep(request.folder, RUN)
        about = request.about
        with contextlib.suppress(InputError):  # a damaged one is written anew
            about = about.after(read_about(request.folder))
        about.write(request.folder)
        restore([cell for cell in request.companions if not cell.setting.refusal], store, ledger)
        pending = restore(request.cells, store, ledger)
        if pending:
            forget_outdated(pending, store)
            executor = start_executor(conditions, workers, scheduler)
            with (
                contextlib.closing(executor),
                Display(len(request.cells), len(pending), quiet) as display,
            ):
                for page in (request.folder / "report.html", request.folder / SUMMARY):
                    if is_ours(page):  # it is stale from here on
                        page.unlink()
                try:
                    ledger.write(now=True)
                    Runner(store, ledger, executor, display).run(pending)
                except KeyboardInterrupt:
                    ledger.write(now=True)
                    raise
        ledger.write(now=True)
        ledger.remove_stale_files()
        results = read_results(request.folder)
        keep_lineups(request.companions + request.cells, results.leaderboard, store)
        report(results, request.grid.baseline)
    if count := (results.leaderboard.reason == OUTDATED).sum():
        warn(f"{count} row(s) from earlier runs in this folder are outdated, and are not ranked")
    return results
