"""An audit's output folder: one audit at a time, and never an earlier verdict beside a failure."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from bench.errors import InputError
from bench.storage.results import refuse_overwriting
from bench.storage.store import prepare_folder

COMPARISON = "comparison.html"
# The verdict comes first, so that it is the first to go.
OUTPUTS = (
    "audit.json",
    "summary.html",
    "report.html",
    COMPARISON,
    "files.csv",
    "leaks.csv",
    "scores.parquet",
    "matches.png",
    "candidates.png",
    "candidates.npz",
)
EARLIER, LOCK = "earlier-audit", ".lock"


def _discard(earlier: Path) -> None:
    with contextlib.suppress(OSError):  # anything else in it is the user's
        for name in OUTPUTS:
            (earlier / name).unlink(missing_ok=True)
        earlier.rmdir()


def _set_aside(folder: Path) -> None:
    if not any((folder / name).exists() for name in (OUTPUTS[0], OUTPUTS[-1])):
        return
    _discard(folder / EARLIER)
    try:
        (folder / EARLIER).mkdir(exist_ok=True)
        for name in OUTPUTS:
            if (folder / name).exists():
                (folder / name).replace(folder / EARLIER / name)
    except OSError as error:
        raise InputError(f"cannot move the earlier audit in {folder}: {error.strerror}") from None


@contextlib.contextmanager
def claimed(folder: Path | None) -> Iterator[None]:
    """An earlier audit waits in a subfolder, and is deleted once this one has a verdict."""
    if folder is None:
        yield
        return
    refuse_overwriting(folder, "a run")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    prepare_folder(folder)
    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another audit or run is using {folder}; give another --out") from None
    try:
        _set_aside(folder)
        yield
    finally:
        if (folder / OUTPUTS[0]).exists():
            _discard(folder / EARLIER)
        elif made:
            with contextlib.suppress(OSError):
                (folder / LOCK).unlink()
                for each in made:
                    each.rmdir()
        lock.release()
