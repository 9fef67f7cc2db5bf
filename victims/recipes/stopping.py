"""When training stops, and how it ended."""

from dataclasses import dataclass

import torch
from torch import Tensor

# With weight decay, training has converged when the gradient is this share of the decay term.
# The gradient is averaged over a window, since at a ReLU's kink it chatters and never vanishes.
STATIONARY_SHARE = 0.05


@dataclass(frozen=True)
class TrainingEnd:
    """How a run of an optimiser ended. `epsilon` is the privacy budget that DP-SGD spent."""

    steps: int
    converged: bool
    epsilon: float | None = None


class Stationarity:
    """Measures |mean gradient| / |decay term| from how far the weights move between checks."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters
        self._before = self._flatten()

    def _flatten(self) -> Tensor:
        return torch.cat([parameter.detach().flatten() for parameter in self._parameters])

    def reached(self, decayed: float) -> bool:
        """Say whether the weights have settled since the last check.

        `decayed` is the share of itself that decay alone took from a weight in that time.
        """
        now = self._flatten()
        moved = (now - self._before).norm()
        self._before = now
        return bool(moved < STATIONARY_SHARE * decayed * now.norm())
