"""Classifiers to attack: architectures and the recipes that train them on tensors."""

from victims import architectures as _architectures  # noqa: F401  (registers the built-in victims)
from victims.interface import TrainedVictim, Victim, register

__all__ = ["TrainedVictim", "Victim", "register"]
