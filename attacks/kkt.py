"""Reconstruction from the stationarity equation θ = Σᵢ λᵢ ∇θ margin(xᵢ); see docs/methods.md."""

from attacks.interface import Attack, Reconstruction, Target, register
from attacks.options import KktOptions


@register("kkt")
class Kkt(KktOptions, Attack):
    """Unmixes the first dense layer's row space, then fits that layer's KKT equation."""

    def reconstruct(self, target: Target) -> Reconstruction:
        from attacks.routes import solve

        return solve(self, target)
