"""Carries cells through training, exposure, attack and scoring, storing each step as it ends."""

import queue
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from bench.pipeline.jobs import AttackJob, ExposeJob, Job, ScoreJob, TrainJob
from bench.pipeline.weights import Weights
from bench.planning.plan import Cell, Setting, exposure_key, score_key
from bench.planning.reads import outdated
from bench.running.executors import Executor
from bench.running.ledger import Ledger
from bench.running.messages import Outcome
from bench.storage.store import Record, Store
from bench.storage.victims import load_victim, save_victim
from bench.terminal import Display, warn

TICK = 0.25  # seconds between chances to rewrite the tables while jobs run


@dataclass(frozen=True, eq=False)
class _Task:
    """Training and exposure serve all of a setting's cells. Cells that differ only in label share
    the rest.
    """

    stage: Literal["train", "expose", "attack", "score"]
    cells: Sequence[Cell]


def _grouped(cells: Sequence[Cell], key: Callable[[Cell], str]) -> list[list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return list(groups.values())


def restore(cells: Sequence[Cell], store: Store, ledger: Ledger) -> list[Cell]:
    """Enter the stored cells in the ledger, and return those that still need work.

    A cell is stored only if its victim, candidates and picture are whole too, so damage is mended.
    """
    whole_victim = cache(lambda key: load_victim(store, key) is not None)
    pending = []
    for cell in cells:
        if refusal := cell.setting.refusal:
            ledger.add(cell, Record(refusal))
            continue
        scores = store.load("scores", score_key(cell))
        whole = scores and not outdated(scores.facts, cell) and whole_victim(cell.setting.key)
        if scores and whole and "status" not in scores.facts:
            whole = store.load("candidates", cell.key) and ledger.has_picture(cell, scores)
        if scores and whole:
            ledger.add(cell, scores)
        else:
            pending.append(cell)
    return pending


def forget_outdated(cells: Sequence[Cell], store: Store) -> None:
    """Remove the records that a change to a plugin's files has outdated, under the same keys."""
    places = {("victims", cell.setting.key): cell for cell in cells}
    places |= {("candidates", cell.key): cell for cell in cells}
    for place, cell in places.items():
        if not (cell.attack.component.built_in and cell.setting.victim.component.built_in):
            record = store.load(*place)
            if record and outdated(record.facts, cell):
                store.path(*place).unlink()


class Runner:
    def __init__(self, store: Store, ledger: Ledger, executor: Executor, display: Display) -> None:
        self.store, self.ledger, self.executor, self.display = store, ledger, executor, display
        self._waiting: deque[_Task] = deque()
        self._ended: queue.SimpleQueue[tuple[_Task, Any]] = queue.SimpleQueue()
        self._victim: tuple[str, Record | None] = ("", None)
        self._victim_facts: dict[str, dict[str, Any]] = {}
        self._exposures: dict[str, dict[str, Any]] = {}

    def run(self, cells: Sequence[Cell]) -> None:
        self._waiting.extend(
            _Task("train", group) for group in _grouped(cells, lambda c: c.setting.key)
        )
        running = 0
        while self._waiting or running:
            slots = self.executor.slots()
            self.display.waiting_for_workers(not slots)
            while self._waiting and running < max(1, slots):
                running += self._start(self._waiting.popleft())
            try:
                task, future = self._ended.get(timeout=TICK)
            except queue.Empty:
                pass
            else:
                running -= 1
                self.display.end(task)
                self._finish(task, self.executor.outcome(future))
            self.ledger.write()

    def _load_victim(self, setting: Setting) -> Record | None:
        """One victim is kept in memory: a setting's tasks come one after another."""
        if self._victim[0] != setting.key or self._victim[1] is None:
            self._victim = (setting.key, load_victim(self.store, setting.key))
        if victim := self._victim[1]:
            self._victim_facts[setting.key] = victim.facts
        return victim

    def _start(self, task: _Task) -> bool:
        """Submit the task's job. If the store makes that needless or impossible, queue another."""
        cell, setting = task.cells[0], task.cells[0].setting
        victim = self._load_victim(setting)
        job: Job
        if victim is None:
            task = _Task("train", task.cells)
            split, classes = setting.split, len(setting.pool.classes)
            job = TrainJob(
                setting.victim.component, split.members(), split.controls(), classes, setting.seed
            )
        elif task.stage == "expose":
            weights, split = self._weights(setting, victim, initial=True), setting.split
            job = ExposeJob(weights, split.members(), split.controls(), victim.under("outputs/"))
        elif task.stage == "train":
            if stored := self.store.load("exposures", exposure_key(setting)):
                self._queue_attacks(task.cells, stored.facts)
            else:
                self._waiting.appendleft(_Task("expose", task.cells))
            return False
        elif attacked := self.store.load("candidates", cell.key):
            task = _Task("score", task.cells)
            job = self._score_job(cell, victim, attacked)
        else:
            task = _Task("attack", task.cells)
            weights = self._weights(setting, victim, initial=cell.knowledge == "initial-weights")
            public = setting.split.spare() if cell.knowledge == "public-images" else None
            limits = setting.pool.bounds, setting.budget
            job = AttackJob(cell.attack.component, weights, *limits, public)
        title = setting.title if task.stage in ("train", "expose") else cell.title
        progress = self.display.begin(task, f"{task.stage} {title}")
        self.executor.submit(job, progress, lambda future: self._ended.put((task, future)))
        return True

    def _queue_attacks(self, cells: Sequence[Cell], exposure: dict[str, Any]) -> None:
        self._exposures[cells[0].setting.key] = exposure
        groups = _grouped(cells, score_key)
        self._waiting.extendleft(_Task("attack", group) for group in reversed(groups))

    @staticmethod
    def _weights(setting: Setting, victim: Record, initial: bool) -> Weights:
        return Weights(
            setting.victim.component,
            setting.pool.input_shape,
            len(setting.pool.classes),
            victim.under("trained/"),
            victim.under("initial/") if initial else {},
        )

    def _score_job(self, cell: Cell, victim: Record, attacked: Record) -> ScoreJob:
        setting = cell.setting
        needs_model = len(setting.pool.input_shape) == 1 or "embeddings" in attacked.arrays
        return ScoreJob(
            setting.split.members(),
            setting.split.controls(),
            setting.pool.classes,
            victim.under("outputs/"),
            attacked,
            victim.facts | self._exposures.get(setting.key, {}),
            self._weights(setting, victim, initial=False) if needs_model else None,
        )

    def _finish(self, task: _Task, outcome: Outcome) -> None:
        first, record = task.cells[0], outcome.record
        if task.stage == "expose":
            if record:
                self.store.save("exposures", exposure_key(first.setting), record)
            else:  # the attacks lose nothing by that
                warn(f"{first.setting.title}: its exposure is left empty: {outcome.reason}")
            self._queue_attacks(task.cells, record.facts if record else {})
        elif record is None:
            self._finish_badly(task, outcome)
        elif task.stage == "train":
            record.facts["victim_reads"] = outcome.reads
            save_victim(self.store, first.setting.key, record)
            self._waiting.appendleft(_Task("expose", task.cells))
        elif task.stage == "attack":
            record.facts.update(self._reads(first, outcome))
            self.store.save("candidates", first.key, record)
            if outcome.log:
                self.ledger.keep_log(first, outcome.log)
            self._waiting.appendleft(_Task("score", task.cells))
        else:
            record = self.ledger.keep_picture(list(task.cells), record)
            self.store.save("scores", score_key(first), record)
            for cell in task.cells:
                self._enter(cell, record)

    def _reads(self, cell: Cell, outcome: Outcome) -> dict[str, Any]:
        """An attack's result rests on the files that it read, and on those that its victim did."""
        victim = self._victim_facts.get(cell.setting.key, {}).get("victim_reads", {})
        own = {} if cell.attack.component.built_in else outcome.reads
        return {"victim_reads": victim, "attack_reads": own}

    def _finish_badly(self, task: _Task, outcome: Outcome) -> None:
        """Only a skip is stored: a failure is tried again by the next run."""
        stage = {"train": "training: ", "attack": "", "score": "scoring: "}[task.stage]
        key = task.cells[0].setting.key
        facts = self._victim_facts.get(key, {}) | self._exposures.get(key, {})
        facts = facts | {"status": outcome.status, "reason": f"{stage}{outcome.reason}"}
        for cell in task.cells:
            if outcome.status == "skipped":
                facts |= self._reads(cell, outcome)
                self.store.save("scores", score_key(cell), Record(facts))
                self._enter(cell, Record(facts))
            else:
                log = self.ledger.keep_log(cell, f"{outcome.log}\n{facts['reason']}\n".lstrip())
                self._enter(cell, Record(facts | {"log": log}))

    def _enter(self, cell: Cell, record: Record) -> None:
        self.ledger.add(cell, record)
        self.display.finished(cell.title, record.facts)
