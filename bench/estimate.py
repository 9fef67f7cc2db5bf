"""`--dry-run`: which cells are stored, and roughly how long the others will take."""

import math
import statistics

from bench.plan import Cell, Setting
from bench.runner import score_key
from bench.session import Request
from bench.store import Store
from bench.terminal import say, show_table

# Seconds per training image on two laptop-class cores, for 32×32 colour images and default options.
TRAINING = {"mlp": 0.2, "mlp-bias": 0.2, "cnn": 0.9, "cnn-bias": 0.9, "backbone": 0.4}
OTHER_TRAINING = 1.0
ATTACKING = {"kkt": 0.06, "ntk": 0.06, "span": 0.0, "model-inversion": 0.04}
ATTACKING_CNN = {"kkt": 0.45, "ntk": 0.45, "span": 0.4, "model-inversion": 0.25}
FREE = ("mean-image", "weight-rows")
HAIM_STEP = 0.001
SCORING, OVERHEAD = 0.005, 0.4
EFFORT = {"quick": 0.4, "thorough": 3.0}


def _size(setting: Setting) -> float:
    """Dense layers cost the same whatever the image; convolutions cost by the pixel."""
    options = setting.victim.component.options
    if setting.victim.component.name.startswith("mlp"):
        return setting.n * (options["width"] / 1000) ** 2
    return setting.n * math.prod(setting.pool.input_shape[1:]) / 1024


def _attack_seconds(cell: Cell) -> float | None:
    name, options = cell.attack.component.name, cell.attack.component.options
    if name == "kkt-haim":
        return _size(cell.setting) * HAIM_STEP * options["steps"]
    rates = ATTACKING if cell.setting.victim.component.name.startswith("mlp") else ATTACKING_CNN
    if name not in rates:
        return 0.0 if name in FREE else None
    work = options["steps"] / 300 if options["steps"] else EFFORT.get(options["effort"], 1.0)
    return _size(cell.setting) * rates[name] * work


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def dry_run(request: Request, workers: int) -> None:
    """Stored cells of the same attack and victim, where there are any, set the pace."""
    store = Store(request.folder)
    pace: dict[tuple[str, str], list[float]] = {}
    stored = set()
    for cell in request.cells:
        if record := store.load("scores", score_key(cell)):
            stored.add(cell)
            rate = record.facts.get("attack_seconds", 0) / cell.setting.n
            pace.setdefault((cell.attack.label, cell.setting.victim.label), []).append(rate)

    rows, total, unknown, trained = [], 0.0, set(), set()
    for cell in request.cells:
        setting = cell.setting
        state, seconds = "stored" if cell in stored else "skipped", 0.0
        if cell not in stored and not setting.unsuited:
            state, measured = "to run", pace.get((cell.attack.label, setting.victim.label))
            attacking = (
                statistics.median(measured) * setting.n if measured else _attack_seconds(cell)
            )
            if attacking is None:
                unknown.add(cell.attack.label)
            seconds = (attacking or 0) + OVERHEAD + SCORING * setting.n
            if setting.key not in trained and not store.path("victims", setting.key).exists():
                seconds += _size(setting) * TRAINING.get(
                    setting.victim.component.name, OTHER_TRAINING
                )
            trained.add(setting.key)
        total += seconds
        labels = (
            setting.dataset.label,
            setting.victim.label,
            setting.n,
            setting.seed,
            cell.attack.label,
        )
        rows.append([*labels, state, _duration(seconds) if seconds else ""])
    show_table(["dataset", "victim", "n", "seed", "attack", "state", "estimate"], rows)
    say(
        f"{len(rows)} cells, {len(stored)} stored. Estimated time: about "
        f"{_duration(total / workers)}, with 2 cores for each of {workers} worker(s)."
    )
    if unknown:
        say(f"Not counted, since they have not run here yet: {', '.join(sorted(unknown))}")
