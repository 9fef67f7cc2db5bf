"""An audit from end to end: check every input, attack, then score and write."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from bench.audit.attacking import attack_blind, chosen_attacks
from bench.audit.audited_model import AuditedModel, load_audited
from bench.audit.clock import OutOfTime, check, until
from bench.audit.evidence import recover
from bench.audit.labels import label
from bench.audit.output import Audit, conclude, write_audit
from bench.audit.owner_data import chosen_transform, read_owner_data
from bench.audit.request import AuditRequest
from bench.audit.verdict import HEADLINES, Evidence
from bench.errors import InputError
from bench.machine import default_threads, keep_freed_memory
from bench.pipeline.steps import numerics
from bench.planning.request import check_count, check_device
from bench.scoring.exposure import exposure, gradient_scores, loss_scores
from bench.storage.results import refuse_overwriting
from bench.storage.store import prepare_folder
from bench.terminal import say, stage, warn

MOST_RETURNED, MOST_NAMED = 2000, 20
# Scoring's time, at a guess: in passes of the model over the files, and per value of each file.
EXPOSURE_PASSES, MATCHING_SECONDS = 10, 2e-6
MOST_RESERVED, OVERTIME = 0.4, 0.1  # for scoring: of the time that is left; of the limit, past it


class _Stages:
    """Runs each stage within its time, and notes in the evidence those that did not end."""

    def __init__(self, request: AuditRequest, started: float) -> None:
        self.request, self.evidence, self.interrupted = request, Evidence(), False
        self.end = started + (request.time_limit or math.inf)
        self.last = self.end + OVERTIME * (request.time_limit or 0)

    @contextlib.contextmanager
    def _noting(self, title: str) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.evidence.gaps.append(f"Time ran out while {title}.")
        except KeyboardInterrupt:
            self.interrupted = True
            self.evidence.gaps.append(f"The audit was interrupted while {title}.")

    def run(self, title: str, end: float, work: Callable[[Callable[..., None]], None]) -> None:
        with self._noting(title), stage(title, self.request.quiet) as show, until(end):

            def progress(share: float = 0.0) -> None:
                show(share)
                check(end)

            work(progress)


def _read(stages: _Stages, audited: AuditedModel) -> float:
    """Reads the owner's files, and gives the seconds to keep for scoring them."""
    evidence, needed = stages.evidence, 0.0

    def work(progress: Callable[..., None]) -> None:
        nonlocal needed
        data = read_owner_data(stages.request, audited, progress)
        began = time.monotonic()
        evidence.labelled, evidence.data = label(audited, data), data
        matching = MATCHING_SECONDS * data.members.pixels.size
        needed = EXPOSURE_PASSES * (time.monotonic() - began) + matching

    stages.run("reading the files", stages.end, work)
    return min(needed, MOST_RESERVED * max(0, stages.end - time.monotonic()))


def _score(stages: _Stages, audited: AuditedModel) -> None:
    evidence, target = stages.evidence, audited.target
    data, labelled, found = evidence.data, evidence.labelled, evidence.found
    assert data and labelled and found
    count, sets = len(data.members.names), [data.members.pixels, data.controls.pixels]
    by_loss = exposure(loss_scores(labelled.logits, labelled.labels), count)
    evidence.exposure = evidence.loss_exposure = by_loss
    starts = {"initial weights": target.initial_model, "base": target.base_model}
    known = [each for each in (starts | {"rewound start": found.start}).items() if each[1]]

    def match(_: object) -> None:
        evidence.recovery = recover(data, found, target)

    def expose(progress: Callable[..., None]) -> None:
        name, start = known[0]
        assert start
        scores = gradient_scores(
            target.model, start, sets, labelled.labels, labelled.logits, progress
        )
        if scores is not None:
            evidence.exposure = exposure(scores, count)
            evidence.exposure_method = f"the change from the {name}"

    stages.run("matching the candidates", math.inf, match)
    if known and not stages.interrupted:
        stages.run("measuring exposure", stages.last, expose)


def _check(request: AuditRequest) -> None:
    check_count("candidates", request.candidates, MOST_RETURNED)
    check_count("threads", request.threads)
    check_device(request.device)
    chosen_transform(request.transform)
    if request.time_limit is not None and not request.time_limit > 0:
        raise InputError("--time-limit must be above 0")
    if bool(request.train_data) != bool(request.control_data):
        raise InputError(
            "--train-data and --control-data go together: a match counts only if it beats "
            "the images that the model never saw"
        )
    if request.out:
        refuse_overwriting(request.out, "a run")


def _tell(result: Audit, out: Path | None) -> None:
    for line in result.summary["assumptions"]:
        say(f"assumed: {line}", "dim")
    if result.files is not None:
        for row in result.files[result.files.recovered].head(MOST_NAMED).itertuples():
            say(f"recovered: {row.file} (SSIM {row.ssim:.2f})")
    say(f"Verdict: {result.verdict}. {HEADLINES[result.verdict]}", "bold")
    for reason in result.reasons:
        say(reason)
    say(
        "A failed attack does not prove privacy."
        + (f" Report: {out / 'report.html'}" if out else "")
    )


@contextlib.contextmanager
def _borrowed(threads: int) -> Iterator[None]:
    """The caller may be in the middle of training, so its threads and generator are put back."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), numerics(), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def audit(request: AuditRequest, started: float) -> Audit:
    """After Ctrl-C it writes what it has, and then raises KeyboardInterrupt."""
    _check(request)
    attacks, stages = chosen_attacks(request), _Stages(request, started)
    evidence = stages.evidence
    keep_freed_memory()
    with _borrowed(request.threads or min(torch.get_num_threads(), default_threads())):
        with stage("loading the model", request.quiet):
            audited = load_audited(request)
        reserved = _read(stages, audited) if request.train_data else 0
        if request.out:
            prepare_folder(request.out)
            (request.out / "audit.json").unlink(missing_ok=True)  # an earlier verdict
        if evidence.labelled and evidence.labelled.misfit and not request.quiet:
            warn(evidence.labelled.misfit)
        if not stages.interrupted:
            evidence.found = attack_blind(attacks, audited.target, request, stages.end - reserved)
            stages.interrupted = bool(evidence.found.having("interrupted"))
            if evidence.data:
                _score(stages, audited)
    result = conclude(audited, evidence, request.device, time.monotonic() - started)
    if request.out:
        live = isinstance(request.weights, torch.nn.Module)
        name = type(request.weights).__name__ if live else Path(request.weights).resolve().name
        write_audit(result, evidence, f"Audit of {name}", request.out)
    if not request.quiet:
        _tell(result, request.out)
    if stages.interrupted:
        raise KeyboardInterrupt
    return result
