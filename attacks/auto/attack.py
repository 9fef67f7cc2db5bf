"""The attack that chooses for itself, and so the one that an audit runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attacks.auto.survey import Survey
from attacks.interface import Attack, Reconstruction, Target, register
from attacks.options import REWINDING_SECONDS, Effort

if TYPE_CHECKING:
    from torch import Tensor


@register("auto")
class Auto(Effort, Attack):
    """Runs the attacks that suit the model, and orders their candidates by how well they agree."""

    def estimate_seconds(self, load: float) -> float | None:
        return REWINDING_SECONDS + 2 * (super().estimate_seconds(load) or 0)

    def survey(self, target: Target) -> Survey:
        """What would run, and the start that it would read the weights against."""
        from attacks.auto.search import survey

        return survey(self, target)

    @staticmethod
    def combine(runs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Merge independent runs' candidates. Returns them best first, and their confidence."""
        from attacks.auto.joining import join_runs

        return join_runs(runs)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.auto.search import run_route

        found = target.found_start or self.survey(target).found_start
        return run_route(self, target, found)
