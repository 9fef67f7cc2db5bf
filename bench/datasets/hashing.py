"""The SHA-256 of a user's files."""

import hashlib
from collections.abc import Iterable
from typing import IO, Any, Protocol


class Source(Protocol):
    """A file on the disk, or one inside an archive or a table."""

    def open(self, mode: Any) -> IO[bytes]: ...


def file_sha256(path: Source) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def files_sha256(paths: Iterable[Source]) -> str:
    """Return one file's own hash or, for several, the hash of their sorted hashes, a line each."""
    hashes = sorted(map(file_sha256, paths))
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha256("".join(f"{each}\n" for each in hashes).encode()).hexdigest()
