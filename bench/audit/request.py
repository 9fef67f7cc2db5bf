"""An audit as it was asked for, from the command line or from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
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
    output: str | None = None
    command: str | None = None

    @property
    def model_name(self) -> str:
        if isinstance(self.weights, str | Path):
            return Path(self.weights).resolve().name
        return type(self.weights).__name__

    def as_a_call(self) -> str:
        """For an audit from Python. An object is shown by its class."""

        def shown(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(shown, value))}]"
            plain = isinstance(value, str | Path | int | float)
            value = str(value) if isinstance(value, Path) else value
            return repr(value) if plain else f"<{type(value).__name__}>"

        given = (
            f"{each.name}={shown(value)}"
            for each in fields(self)[1:]
            if shown(value := getattr(self, each.name)) != shown(each.default)
        )
        return f"bench.audit_model({', '.join([shown(self.weights), *given])})"
