"""Filling the audit's templates, which extend the base page of a run's report."""

import math
from collections.abc import Sequence
from typing import Any

import jinja2

from bench.report.page import data_uri
from bench.scoring.exposure import DECADES

PLOT_SIDE = 300  # in the units of its SVG


def _on_log_axis(share: float) -> float:
    return PLOT_SIDE * (1 + math.log10(min(1, max(share, 10**-DECADES))) / DECADES)


def svg_points(curve: Sequence[Sequence[float]]) -> str:
    """Return an exposure curve as the points of a line on the page's logarithmic axes."""
    return " ".join(
        f"{_on_log_axis(alarms):.1f},{PLOT_SIDE - _on_log_axis(found):.1f}"
        for alarms, found in curve
    )


def render(template: str, **values: Any) -> str:
    """Return the page as HTML, with every value escaped."""
    loaders = [jinja2.PackageLoader("bench.audit.pages"), jinja2.PackageLoader("bench.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    return environment.get_template(template).render(**values)
