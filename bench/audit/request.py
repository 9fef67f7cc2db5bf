"""An audit as it was asked for, from the command line or from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class AuditRequest:
    """`weights`, `base` and `initial` may also be live modules. docs/audit.md explains the rest."""

    weights: Any
    input_shape: Any = None
    out: Path | None = None
    mean: Any = None
    std: Any = None
    model: str | None = None
    key: str | None = None
    base: Any = None
    initial: Any = None
    resize: int | None = None
    transform: Any = None
    train_data: Path | None = None
    control_data: Path | None = None
    attacks: Sequence[Any] = ()
    plugins: Sequence[Path] = ()
    candidates: int | None = None
    time_limit: float | None = None
    device: str = "cpu"
    threads: int | None = None
    quiet: bool = False
    augment: Any = ()
    tolerate: float | None = None
