"""`kkt`, `ntk` and `rewind`: one run of a route, which differ in what they know of the start."""

from dataclasses import replace
from typing import ClassVar

from attacks.interface import Attack, Knowledge, NotApplicable, Reconstruction, Target, register
from attacks.options import REWINDING_SECONDS, KktOptions


@register("kkt")
class Kkt(KktOptions, Attack):
    """Unmixes the first dense layer's row space, then fits that layer's KKT equation."""

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.auto.routes import solve

        return solve(self, target)


@register("ntk")
class Ntk(KktOptions, Attack):
    """Loo et al.'s equation θ − θ₀ = Σ λ ∇Φ (arXiv 2302.01428), solved by our own search.

    It is given the initial weights, so it is ranked apart.
    """

    knowledge: ClassVar[Knowledge] = "initial-weights"

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.auto.routes import solve
        from attacks.network.start import with_decay

        return solve(self, with_decay(target))


@register("rewind")
class Rewind(KktOptions, Attack):
    """Computes the initial weights from the trained ones, then reads the change as `ntk` does."""

    def estimate_seconds(self, load: float) -> float | None:
        return REWINDING_SECONDS + (super().estimate_seconds(load) or 0)

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.auto.routes import solve
        from attacks.rewinding.search import find_start

        start = find_start(target)
        if start.model is None:
            raise NotApplicable(start.notes[0])
        result = solve(self, replace(target, initial_model=start.model))
        diagnostics = {**result.diagnostics, "start": start.notes[0]}
        return replace(result, diagnostics=diagnostics, initial_model=start.model)
