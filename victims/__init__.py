"""Classifiers to attack. A victim is a network and the recipe that trains it."""

from victims import architectures as _architectures  # noqa: F401  (registers every victim)
from victims.interface import Victim, register
from victims.network import TrainedVictim

__all__ = ["TrainedVictim", "Victim", "register"]
