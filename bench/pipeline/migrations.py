"""Rebuilding the victims that releases before 0.4.0 stored, whose options meant other things."""

import inspect
from collections.abc import Mapping
from typing import Any

from bench.models.supplied import Supplied
from victims.recipes.options import Recipe

ALL_OPTIONS_APPLIED = "all_options_applied"  # in the record of every victim trained since 0.4.0
# Before that, training left these at their defaults if a plugin's class declared them.
ONCE_IGNORED = {"init", "scale", "epochs", "schedule", "dropout", "augment", "precision"}


def ignored_options(cls: type, metadata: Mapping[str, Any]) -> set[str]:
    """Return the options that a stored victim's row shows, and that its training did not use."""
    if metadata.get(ALL_OPTIONS_APPLIED) or issubclass(cls, Supplied):
        return set()
    plugins = [base for base in cls.__mro__ if not base.__module__.startswith("victims.")]
    return ONCE_IGNORED & {name for base in plugins for name in inspect.get_annotations(base)}


def victim_options(cls: Any, stored: dict[str, Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored victim's options in a form that its class accepts today."""
    if issubclass(cls, Supplied):  # its row listed every training option, at its default
        unused = Recipe.model_fields.keys() - cls.model_fields.keys()
        return {name: value for name, value in stored.items() if name not in unused}
    if ignored_options(cls, metadata):  # "flow" and DP-SGD refuse them, and a rebuild needs neither
        return stored | {"optimizer": "sgd", "dp_epsilon": None}
    return stored
