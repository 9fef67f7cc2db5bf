"""`check`: tries an attack on tiny victims, and says what to fix."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.datasets.split import Samples
from bench.pipeline.jobs import AttackJob, Job, TrainJob
from bench.pipeline.weights import Weights
from bench.planning.catalog import Catalog, Component
from bench.planning.grid import Choice
from bench.planning.plan import knowledge_of
from bench.running.messages import Conditions, JobResult
from bench.running.sandbox import require_process_groups
from bench.running.sandbox_pool import SECONDS_BETWEEN_RUNS, SandboxLease

TRAINING_IMAGES = 6
VICTIM_OPTIONS = {"width": 48, "stop_loss": 0.01, "max_steps": 300}
# A title, a victim, a shape, classes and a budget. Sides that differ, and budgets that are odd,
# catch the commonest assumptions.
CASES = [
    ("mlp, grey 1x14x14", "mlp", (1, 14, 14), 2, 12),
    ("mlp-bias, colour 3x12x16, 3 classes", "mlp-bias", (3, 12, 16), 3, 7),
    ("cnn, colour 3x12x12", "cnn", (3, 12, 12), 2, 5),
]
RANGE_SLACK = 1e-4
TRAINING_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    """What came of one case."""

    case: str
    verdict: str  # ok, skipped or FIX
    detail: str
    log: str = ""


def _blobs(shape: tuple[int, int, int], classes: int) -> Samples:
    """Make a training set of random blocks."""
    channels, height, width = shape
    coarse = np.random.default_rng(0).random(
        (TRAINING_IMAGES, channels, height // 2, width // 2), np.float32
    )
    numbers = np.arange(TRAINING_IMAGES)
    return Samples(coarse.repeat(2, 2).repeat(2, 3), numbers % classes, numbers)


def _judge(case: str, first: JobResult, second: JobResult) -> Finding:
    """Judge two runs of an attack on one victim."""
    if first.status == "skipped":
        return Finding(case, "skipped", first.reason or "")
    if not (first.record and second.record):
        bad = second if first.record else first
        detail = str(bad.reason)
        if bad.status == "timeout":
            detail += "; set fewer steps in a table, or raise --timeout"
        return Finding(case, "FIX", detail, bad.log)
    candidates = first.record.arrays["candidates"]
    astray = np.abs(candidates - 0.5) > 0.5 + RANGE_SLACK
    if astray.any() and not first.record.metadata["unbounded"]:
        found = f"{candidates.min():.3g} to {candidates.max():.3g}"
        return Finding(
            case, "FIX", f"pixels are out of range ({found}): clamp them to target.bounds"
        )
    if not np.array_equal(candidates, second.record.arrays["candidates"]):
        return Finding(
            case,
            "FIX",
            "the same seed gave different candidates: draw from torch's global generator, "
            "which the runner seeds, not from a fresh generator or the clock",
        )
    return Finding(
        case, "ok", f"{len(candidates)} candidates; shape, range, budget and seed are right"
    )


def _shortened(attack: Component, catalog: Catalog) -> Component:
    """Give an attack its own options for a quick check, unless the user set any."""
    if attack.given == "{}":
        return catalog.component("attack", attack.name, attack.instance().check_options)
    return attack


def check(attack: Choice, catalog: Catalog, timeout: float) -> Iterator[Finding]:
    """Run an attack twice on each tiny victim, and yield what is found."""
    require_process_groups()
    component, knowledge = _shortened(attack.component, catalog), knowledge_of(attack)
    with contextlib.ExitStack() as stack:
        lease = SandboxLease()
        stack.callback(lease.release, SECONDS_BETWEEN_RUNS)

        def run(job: Job, seconds: float) -> JobResult:
            return lease.sandbox.run(
                job, Conditions("cpu", 1, seconds, None), lambda _: None, lambda: False
            )

        for case, name, shape, classes, budget in CASES:
            victim, data = catalog.component("victim", name, VICTIM_OPTIONS), _blobs(shape, classes)
            training = run(TrainJob(victim, data, data, classes, 0), TRAINING_SECONDS)
            if not (record := training.record):
                raise RuntimeError(f"could not train the victim: {training.reason}\n{training.log}")
            initial = record.under("initial/") if knowledge == "initial-weights" else {}
            public = data.inputs[:, :, ::-1].copy() if knowledge == "public-images" else None
            weights = Weights(victim, shape, classes, record.under("trained/"), initial)
            job = AttackJob(component, weights, (0.0, 1.0), budget, public)
            first = run(job, timeout)
            yield _judge(case, first, run(job, timeout) if first.record else first)
            if first.status == "timeout":
                return
