"""An option's place on the command line, declared beside the option itself."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    """Annotates a dataclass's field, which the command line then offers as `--field-name`.

    `type` is what the command line parses, which may be less than Python callers can pass.
    """

    help: str
    metavar: str | None = None
    type: Any = str
    name: str | None = None  # if it is not the field's own
