"""An output folder, for every command: nobody else's file is lost, and private ones stay so."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from bench.errors import InputError
from bench.storage import ownership
from bench.storage.ownership import LOCK, holds_only_ours, is_foreign, is_ours
from bench.storage.store import IGNORE_FILE, PARTIAL, PRIVATE_MARK, write_atomically

SUMMARY = "summary.html"
EARLIER = "earlier-audit"
# The files that show what a folder holds, of which any one may be missing after an interruption.
MARKS = {"a run": ("leaderboard.parquet",), "an audit": ("audit.json", "candidates.npz")}


@dataclass(frozen=True)
class Outputs:
    """What a command may write: files with plain `names`, and others that match `patterns`."""

    names: tuple[str, ...]
    patterns: tuple[str, ...] = ()


TABLES = ("leaderboard.csv", "leaderboard.md", "leaderboard.tex", "ranking.csv", "ranking.tex")
REPORT = Outputs(("report.html", *(f"tables/{name}" for name in TABLES)), ownership.FIGURES)
RUN = Outputs(
    (*REPORT.names, *ownership.MENDED, ".report", LOCK),
    ownership.GENERATED,
)
# In the order for moving or deleting: a picture before the file that shows it to be ours, and the
# verdict last.
AUDIT_FILES = (
    "matches.png",
    "candidates.png",
    "files.csv",
    "leaks.csv",
    "scores.parquet",
    "comparison.html",
    SUMMARY,
    "report.html",
    "candidates.npz",
    "audit.json",
)
AUDIT = Outputs((*AUDIT_FILES, *(f"{EARLIER}/{name}" for name in AUDIT_FILES), LOCK))


def holds(folder: Path, kind: str) -> bool:
    """Whether "a run" or "an audit" is stored there."""
    return any(is_ours(folder / name) for name in MARKS[kind])


def refuse_holding(folder: Path, *kinds: str) -> None:
    """Refuse a folder that holds "a run" or "an audit", whose report would be replaced."""
    for kind in kinds:
        if holds(folder, kind):
            raise InputError(f"{folder} holds {kind}, whose report this would replace")


def check_folder(folder: Path, outputs: Outputs, private: bool) -> None:
    """Make the folder. Fail now, not after the work, if the outputs cannot be written there."""
    names = (*outputs.names, SUMMARY, IGNORE_FILE) if private else outputs.names
    if foreign := [name for name in dict.fromkeys(names) if is_foreign(folder / name)]:
        raise InputError(
            f"this would replace {', '.join(foreign)} in {folder.absolute()}, which trainrecon did "
            "not write; give --out a folder of its own"
        )
    probe = folder / f".probe.{os.getpid()}"
    try:
        write_atomically(probe, b"probe")
    except InputError as error:
        cause: Any = error.__cause__
        raise InputError(f"cannot write to the output folder {folder}: {cause.strerror}") from None
    probe.unlink()


def _make_private(folder: Path, outputs: Outputs) -> None:
    """Close the outputs to other users, and hide them from git.

    A folder that also holds the user's files keeps its mode, and git ignores only ours.
    """
    own, alone = (*outputs.names, SUMMARY, *outputs.patterns), holds_only_ours(folder)
    ignore = folder / IGNORE_FILE
    lines = ignore.read_text().splitlines() if ignore.exists() else [PRIVATE_MARK]
    wanted = ["*"] if alone or "*" in lines else [f"/{name}" for name in own]
    if missing := [line for line in dict.fromkeys(wanted) if line not in lines]:
        write_atomically(ignore, "\n".join([*lines, *missing, ""]).encode())
    kept = set(own) - set(ownership.FIGURES)  # the figures are drawn anew
    modes = {file: 0o600 for pattern in kept for file in folder.glob(pattern)}
    for path, mode in (modes | {folder: 0o700} if alone else modes).items():
        # A mounted folder may be another user's. What is written into it is private all the same.
        with contextlib.suppress(PermissionError, FileNotFoundError):
            path.chmod(mode)


def remove_partial_files(folder: Path, outputs: Outputs) -> None:
    """Remove what a killed command was writing. Only the holder of the folder's lock may."""
    for name in map(PurePosixPath, (*outputs.names, *outputs.patterns)):
        for partial in (folder / name.parent).glob(f".{name.name}.[0-9]*{PARTIAL}"):
            partial.unlink(missing_ok=True)


def prepare_folder(folder: Path, outputs: Outputs, private: bool) -> None:
    """Check a folder before writing, and close it if the outputs show or name private images."""
    check_folder(folder, outputs, private)
    if private:
        _make_private(folder, outputs)
