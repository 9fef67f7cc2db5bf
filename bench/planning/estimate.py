"""Which cells are stored, and roughly how long the others will take."""

import contextlib
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from bench.planning.plan import Cell, score_key
from bench.planning.reads import outdated
from bench.planning.request import Request
from bench.storage.store import Store
from victims.interface import Cost

SCORING, OVERHEAD = 0.005, 0.4  # seconds per training image, and per cell
EXPOSING = 0.5  # seconds per victim, for each unit of an attack's work


@dataclass(frozen=True)
class Estimate:
    """`seconds` leaves out the attack unless it is `known`."""

    cell: Cell
    state: Literal["stored", "skipped", "to run"]
    seconds: float = 0.0
    known: bool = True


def estimates(request: Request) -> Iterator[Estimate]:
    """Stored cells of the same attack and victim set the pace; else the components declare it."""
    store = Store(request.folder)
    pace: dict[tuple[str, str], list[float]] = {}
    stored = set()
    begun = (request.folder / "victims").is_dir()  # if not, no key need be worked out
    for cell in request.cells if begun else ():
        record = store.load("scores", score_key(cell))
        if record and not outdated(record.facts, cell):
            stored.add(cell)
            rate = record.facts.get("attack_seconds", 0) / cell.setting.n
            pace.setdefault((cell.attack.label, cell.setting.victim.label), []).append(rate)

    victims = {cell.setting.victim.label: cell.setting.victim for cell in request.cells}
    attacks = {cell.attack.label: cell.attack for cell in request.cells}

    @cache
    def victim_cost(label: str, shape: tuple[int, ...]) -> Cost:
        with contextlib.suppress(Exception, SystemExit):  # a plugin's guess may fail
            cost = victims[label].component.instance().estimate_cost(shape)
            return Cost(float(cost.training_seconds), float(cost.attacking))
        return Cost(0, 1)

    @cache
    def attack_seconds(label: str, load: float) -> float | None:
        with contextlib.suppress(Exception, SystemExit):
            return float(attacks[label].component.instance().estimate_seconds(load))
        return None

    trained, usual = set(), {key: statistics.median(rates) for key, rates in pace.items()}
    for cell in request.cells:
        setting = cell.setting
        if cell in stored or setting.refusal:
            yield Estimate(cell, "stored" if cell in stored else "skipped")
            continue
        cost = victim_cost(setting.victim.label, setting.pool.input_shape)
        if measured := usual.get((cell.attack.label, setting.victim.label)):
            attacking: float | None = measured * setting.n
        else:
            attacking = attack_seconds(cell.attack.label, setting.n * cost.attacking)
        seconds = (attacking or 0) + OVERHEAD + SCORING * setting.n
        if setting not in trained and not (begun and store.path("victims", setting.key).exists()):
            seconds += setting.n * cost.training_seconds + EXPOSING * cost.attacking
        trained.add(setting)
        yield Estimate(cell, "to run", seconds, attacking is not None)
