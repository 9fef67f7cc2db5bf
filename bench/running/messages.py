"""What a sandbox and its owner say to each other."""

import pickle
from dataclasses import dataclass, field
from typing import IO, Literal

from bench.storage.store import Record


@dataclass(frozen=True)
class Conditions:
    """Where a job runs, and what it may use. Without `threads`, the machine sets them."""

    device: str
    threads: int | None
    timeout: float
    memory_gb: float | None


@dataclass(frozen=True)
class Outcome:
    """`log` is what the job printed, a traceback included. `reads` are a plugin's files."""

    status: Literal["ok", "skipped", "failed", "timeout"]
    record: Record | None = None
    reason: str | None = None
    log: str = ""
    reads: dict[str, str | None] = field(default_factory=dict)


def send(stream: IO[bytes], message: object) -> None:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    stream.write(len(payload).to_bytes(8))
    stream.write(payload)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """The next message, still pickled; None once the other side has gone."""
    size = int.from_bytes(stream.read(8))
    payload = stream.read(size)
    return payload if size and len(payload) == size else None
