"""Filling the audit's templates, which extend the base page of a run's report."""

from typing import Any

import jinja2

from bench.report.page import data_uri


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
