"""The attack of Loo et al. (arXiv 2302.01428), for an attacker who knows where training began."""

from typing import ClassVar, Literal

from attacks.interface import register
from attacks.kkt import Kkt


@register("ntk")
class Ntk(Kkt):
    """Solves θ − θ₀ = Σ λ ∇Φ with signed λ; it knows the initial weights, so it is ranked apart."""

    knowledge: ClassVar[Literal["weights", "initial-weights"]] = "initial-weights"
