"""Exposure at every rate of false alarms, and where that lies on a page's logarithmic axes."""

import math
from collections.abc import Sequence

import numpy as np

DECADES, POINTS_PER_DECADE = 3, 10
SIDE = 300  # of the plot, in the units of its SVG


def exposure_curve(shares: np.ndarray, controls: float) -> list[list[float]]:
    """Pairs of false alarms and training files found, as far down as so many controls can show."""
    shares = shares[np.isfinite(shares)]
    alarms = np.logspace(-DECADES, 0, DECADES * POINTS_PER_DECADE + 1).round(6)
    return [
        [float(alarm), 1.0 if alarm == 1 else round(float(np.mean(shares > 1 - alarm)), 6)]
        for alarm in alarms[alarms >= 1 / controls]
    ]


def _place(share: float) -> float:
    return SIDE * (1 + math.log10(min(1, max(share, 10**-DECADES))) / DECADES)


def svg_points(curve: Sequence[Sequence[float]]) -> str:
    return " ".join(f"{_place(alarm):.1f},{SIDE - _place(found):.1f}" for alarm, found in curve)
