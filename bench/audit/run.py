"""An audit from end to end: check every input, measure exposure, attack, then match and write."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from attacks import Attack
from attacks.auto import Auto
from bench.audit.checks.membership.augmentation import named_augmentation, on_batches
from bench.audit.checks.membership.measuring import Exposing
from bench.audit.checks.membership.rule import USUAL_TOLERANCE
from bench.audit.checks.pictures.attacking import attack_blind, chosen_attacks, survey_of
from bench.audit.checks.pictures.matching import matching_seconds, recoveries
from bench.audit.folder import claimed
from bench.audit.pages.terminal import tell
from bench.audit.request import AuditRequest
from bench.audit.stages import Progress, Stages
from bench.audit.verdict import Evidence
from bench.audit.writing import Audit, conclude, write_audit
from bench.errors import InputError, describe
from bench.machine import check_count, check_device, default_threads, keep_freed_memory
from bench.models.data.owner_data import better_prepared, read_owner_data
from bench.models.data.reader import chosen_transform
from bench.models.loading import AuditedModel, load_audited
from bench.pipeline.steps import numerics
from bench.planning.grid import RawEntry
from bench.scoring.exposure import FALSE_ALARMS
from bench.terminal import stage, warn
from bench.torch_state import plain_torch, seeded

MOST_RETURNED = 2000
# The most that each stage may take of the time that is left. Exposure comes before the attacks,
# since it is quick and nearly always applies.
OPENING, SURVEYING, EXPOSING, EXPOSING_ALONE, MATCHING = 0.25, 0.4, 0.7, 0.97, 0.25
USUAL_CANDIDATES, OVERTIME = 300, 3.0  # that matching keeps time for; the seconds that it may add


class _Auditor:
    def __init__(
        self, request: AuditRequest, audited: AuditedModel, augment: list[Any], started: float
    ) -> None:
        self.request, self.audited, self.augment = request, audited, on_batches(augment, audited)
        self.evidence = Evidence(with_files=bool(request.train_data))
        self.stages = Stages(started, request.time_limit, request.quiet, self.evidence.gaps)

    def read(self, progress: Progress) -> None:
        end = self.stages.after(OPENING)
        self.evidence.data = read_owner_data(self.request, self.audited, progress, end)

    @contextlib.contextmanager
    def _on_a_strange_model(self, title: str) -> Iterator[None]:
        """Its code may refuse a gradient or a batch. The other stages still have their say."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            self.evidence.broken = True
            self.evidence.gaps.append(f"{title} failed: {describe(error)}.")

    def survey(self, _: Progress) -> None:
        with self._on_a_strange_model("Looking for the start"):
            self.evidence.survey = survey_of(self.audited.target)

    def _start(self) -> tuple[str, nn.Module | None]:
        target, survey, found = self.audited.target, self.evidence.survey, self.evidence.found
        rewound = survey and survey.start or found and found.start
        starts = {
            "initial weights": target.initial_model,
            "base": target.base_model and (rewound or target.base_model),  # with its head rewound
            "rewound start": rewound,
        }
        return next(((name, start) for name, start in starts.items() if start), ("", None))

    def _read_change(self, end: float) -> None:
        exposing, start = self.evidence.exposing, self._start()

        def work(progress: Progress) -> None:
            assert exposing
            with self._on_a_strange_model("Measuring exposure"):
                exposing.by_change(*start, self.augment, end, progress)

        if self.evidence.membership:
            self.stages.run("measuring exposure", end, work)

    def expose(self, share: float) -> None:
        assert self.evidence.data
        tolerate = self.request.tolerate or USUAL_TOLERANCE
        exposing = self.evidence.exposing = Exposing(self.audited, self.evidence.data, tolerate)
        end = self.stages.after(share)
        self.stages.run("checking the model's fit", end, partial(exposing.by_loss, end))
        if exposing.labelled and exposing.labelled.misfit and not self.request.quiet:
            warn(exposing.labelled.misfit)
        self._read_change(end)

    def match(self, progress: Progress) -> None:
        evidence, membership = self.evidence, self.evidence.membership
        assert evidence.data and evidence.found
        unlike = not membership or bool(membership.source or membership.loss.left_out)
        end = self.stages.end + OVERTIME / 2
        for each in recoveries(
            evidence.data, evidence.found, self.audited.target, unlike, end, progress
        ):
            evidence.recovery = each
        if not (first := evidence.recovery) or first.sample or not len(evidence.found.images):
            return
        if other := better_prepared(evidence.data, evidence.found.images, first.matches, progress):
            *_, second = recoveries(
                other, evidence.found, self.audited.target, unlike, end, progress
            )
            if not second.sample and second.worth > first.worth:
                evidence.data, evidence.recovery = other, second

    def run(self, attacks: list[tuple[str, Attack]]) -> None:
        evidence, stages, end = self.evidence, self.stages, self.stages.end
        if evidence.data or not attacks or any(isinstance(each, Auto) for _, each in attacks):
            stages.run("looking for the start", stages.after(SURVEYING), self.survey)
        if evidence.data:
            sought = attacks and (not evidence.survey or evidence.survey.pictures)
            self.expose(EXPOSING if sought else EXPOSING_ALONE - MATCHING * bool(attacks))
            needed = matching_seconds(evidence.data, USUAL_CANDIDATES)
            end = max(end - needed, stages.after(1 - MATCHING))
        if stages.interrupted:
            return
        started, target = self._start()[1], self.audited.target
        evidence.found = attack_blind(attacks, target, evidence.survey, self.request, end)
        stopped = bool(evidence.found.having("interrupted"))
        if evidence.data:
            stages.run("matching the candidates", stages.end + OVERTIME, self.match)
        stages.interrupted |= stopped
        if self._start()[1] and not started:  # an attack of the user's own has found it
            self._read_change(stages.end)


def _check(request: AuditRequest) -> None:
    check_count("candidates", request.candidates, MOST_RETURNED)
    chosen_transform(request.transform or "crop")
    if request.tolerate is not None and not FALSE_ALARMS < request.tolerate < 1:
        raise InputError(
            "--tolerate is a share between 0.01 and 1, such as 0.05 for 5%: chance alone exposes "
            "1% of files"
        )
    if request.time_limit is not None and not request.time_limit > 0:
        raise InputError("--time-limit must be above 0")
    if bool(request.train_data) != bool(request.control_data):
        raise InputError(
            "--train-data and --control-data go together: a match counts only if it beats "
            "the images that the model never saw"
        )


@contextlib.contextmanager
def _borrowed(request: AuditRequest) -> Iterator[None]:
    """The caller may be in the middle of training, so its threads and generators are put back."""
    check_count("threads", request.threads)
    check_device(request.device)
    before = torch.get_num_threads()
    torch.set_num_threads(request.threads or min(before, default_threads()))
    try:
        with seeded(request.device), numerics():
            yield
    finally:
        torch.set_num_threads(before)


def audit(request: AuditRequest, started: float) -> Audit:
    """After Ctrl-C it writes what it has, and then raises KeyboardInterrupt."""
    with claimed(request.out), _borrowed(request):
        _check(request)
        attacks, augment = chosen_attacks(request), named_augmentation(request.augment)
        keep_freed_memory()
        with stage("loading the model", request.quiet):
            audited = load_audited(request)
        auditor = _Auditor(request, audited, augment, started)
        evidence, stages = auditor.evidence, auditor.stages
        if request.train_data:
            stages.run("reading the files", stages.end, auditor.read)
        auditor.run(attacks)
        evidence.broken |= stages.interrupted or stages.out_of_memory
        result = conclude(request, audited, evidence, time.monotonic() - started)
        if request.out:
            write_audit(result, evidence, request.out)
    if not request.quiet:
        tell(result, evidence, request.out)
    if stages.interrupted:
        raise KeyboardInterrupt
    return result


@plain_torch()
def audit_model(
    model_or_path: nn.Module | str | Path,
    input_shape: str | Sequence[int] | None = None,
    out: str | Path | None = None,
    *,
    mean: Any = None,
    std: Any = None,
    resize: int | None = None,
    model: str | None = None,
    key: str | None = None,
    output: str | int | None = None,
    base: nn.Module | str | Path | None = None,
    initial: nn.Module | Mapping[str, Any] | str | Path | None = None,
    train_data: str | Path | None = None,
    control_data: str | Path | None = None,
    transform: Any = None,
    augment: Any = (),
    tolerate: float | None = None,
    attacks: Sequence[RawEntry | Attack] = (),
    plugins: Sequence[str | Path] = (),
    candidates: int | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    quiet: bool = False,
) -> Audit:
    """Audit as the command line does. A live module is copied; no `out` writes nothing."""
    request = AuditRequest(
        weights=model_or_path,
        input_shape=input_shape,
        out=Path(out) if out else None,
        mean=mean,
        std=std,
        model=model,
        key=key,
        output=None if output is None else str(output),
        base=base,
        initial=initial,
        resize=resize,
        transform=transform,
        augment=augment,
        tolerate=tolerate,
        train_data=Path(train_data) if train_data else None,
        control_data=Path(control_data) if control_data else None,
        attacks=attacks,
        plugins=[Path(plugin) for plugin in plugins],
        candidates=candidates,
        time_limit=time_limit,
        device=device,
        threads=threads,
        quiet=quiet,
    )
    return audit(request, time.monotonic())
