"""The attacks that look at a model, and choose a solver for it from a table of routes.

A route pairs a kind of model with the solver that reads it. `auto` first finds the initial weights,
if it can. It then runs its route's solver several times, and trusts the candidates on which the
runs agree. `kkt`, `ntk` and `rewind` run a route once.

    attack.py       `auto` itself
    single_run.py   `kkt`, `ntk` and `rewind`
    routes.py       the table of routes
    survey.py       what `auto` learns before it searches: the start and the route
    search.py       taking that survey, and running the route
    repeats.py      how each route's runs differ from each other
    joining.py      merging the runs' candidates, and their confidence

This package chooses among the families, so it is the only one that imports them.
"""

from attacks.auto.attack import Auto
from attacks.auto.survey import Survey

__all__ = ["Auto", "Survey"]
