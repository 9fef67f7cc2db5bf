"""A file may hold several sets of weights, such as plain and averaged (EMA) ones.

Whoever gets the file gets them all. So each is audited, the worst is reported, and a set that was
not audited blocks a pass.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.audit.checks.evidence import Evidence, judge
from bench.audit.request import AuditRequest
from bench.audit.verdict import BEST_FIRST, decide, doubt, note
from bench.errors import InputError
from bench.models.loading import LoadedModel

MOST_SETS = 8  # that are audited; each costs a whole audit, and adds to the chance of a false alarm


@dataclass(frozen=True)
class Examined:
    """One set of weights, and what its audit found."""

    model: LoadedModel
    evidence: Evidence

    @property
    def severity(self) -> tuple[int, bool]:
        return BEST_FIRST.index(decide(*judge(self.evidence))), not self.evidence.finished

    @property
    def is_final(self) -> bool:
        """Whether no further set is worth auditing."""
        return self.evidence.interrupted or BEST_FIRST[self.severity[0]] == "leaks"


def _named(keys: list[str]) -> str:
    return ", ".join(repr(key) if key else "those at its top level" for key in keys)


def worst_set(
    request: AuditRequest,
    end: float,
    load: Callable[[str | None], LoadedModel],
    examine: Callable[[LoadedModel, float], Evidence],
) -> Examined:
    """Audit the set that --key names, or else each set for an even share of the time until `end`.

    `load` takes a key, and `examine` a model and its deadline.
    """
    first = load(request.key)
    waiting = [] if request.key else first.other_keys[: MOST_SETS - 1]

    def examined(model: LoadedModel) -> Examined:
        now = time.monotonic()
        deadline = end if math.isinf(end) else now + (end - now) / (1 + len(waiting))
        return Examined(model, examine(model, deadline))

    worst = latest = examined(first)
    audited = [first.key]
    while waiting and not latest.is_final and time.monotonic() < end:
        try:
            model = load(key := waiting.pop(0))
        except InputError:  # it is of another architecture, as a teacher may be
            continue
        latest = examined(model)
        worst = max(worst, latest, key=lambda each: each.severity)
        audited.append(key)

    evidence = worst.evidence
    evidence.interrupted |= latest.evidence.interrupted
    if audited[1:]:
        text = f"These sets of weights were audited: {_named(audited)}. The figures are those of "
        evidence.on_weights.append(note("weight-sets", f"{text}{_named([worst.model.key])}."))
    if left := [key for key in first.other_keys if key not in audited] + first.unnamed_weights:
        text = f"The file also holds weights that were not audited: {_named(left)}."
        evidence.on_weights.append(doubt("weights-unaudited", text))
    return worst
