"""What `auto` learns about a model before it searches for images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from attacks.interface import FoundStart

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Survey:
    """The route that `auto` would take, and the start that it would read the weights against.

    `pictures` says whether the route can give pictures, and `untrained` that the weights hold
    nothing to read. `start` is αθ₀, the initial weights as weight decay left them, if known.
    """

    route: str
    pictures: bool
    untrained: bool
    start: nn.Module | None
    notes: list[str]
    rewinding_failed: bool = False

    @property
    def found_start(self) -> FoundStart:
        """The value for `Target.found_start`, with which no attack rewinds the model again."""
        return FoundStart(self.start, tuple(self.notes), self.rewinding_failed)
