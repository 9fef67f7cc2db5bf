"""Reconstruction from the change θ − αθ₀, for an attacker who knows where training began."""

from typing import ClassVar

from attacks.interface import Attack, Knowledge, Reconstruction, Target, register
from attacks.options import KktOptions


@register("ntk")
class Ntk(KktOptions, Attack):
    """Loo et al.'s equation θ − θ₀ = Σ λ ∇Φ (arXiv 2302.01428), solved by our own search.

    It is given the initial weights, so it is ranked apart.
    """

    knowledge: ClassVar[Knowledge] = "initial-weights"

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.routes import solve
        from attacks.start.decay import with_decay

        return solve(self, with_decay(target))
