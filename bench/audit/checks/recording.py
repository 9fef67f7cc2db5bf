"""Copying the figures of each stage into the audit's result."""

import numpy as np

from bench.audit.checks.evidence import Evidence
from bench.audit.checks.membership.measuring import Measurement
from bench.audit.checks.pictures.matching import Recovery
from bench.audit.result import AuditResult, ClassExposure, Witness
from bench.errors import printable
from bench.models.data.fit import LabelFit
from bench.models.data.owner_data import OwnerData
from bench.scoring.exposure import FALSE_ALARMS, exposure_curve


def _record_files(result: AuditResult, data: OwnerData) -> None:
    result.files = len(data.members)
    result.distinct_files = data.members.distinct
    result.controls = len(data.controls)
    result.near_copies = data.near_copies
    result.unread = data.reader.unread
    result.unread_files = data.unread_members
    result.train_data_sha256 = data.reader.sha256["train"]
    result.control_data_sha256 = data.reader.sha256["control"]


def _record_fit(result: AuditResult, fit: LabelFit) -> None:
    result.task = fit.task
    if fit.task == "regression":
        result.accuracy, result.explained_variance = None, fit.accuracy
    else:
        result.accuracy, result.control_accuracy = fit.accuracy, fit.control_accuracy


def _record_matches(result: AuditResult, recovery: Recovery) -> None:
    result.recovered = int(recovery.matches.recovered.sum())
    result.near_exact = int(recovery.matches.near_exact.sum())
    result.identified = int(recovery.matches.identified.sum())
    result.decoys = len(recovery.decoys.recovered)
    result.false_recovered = int(recovery.decoys.recovered.sum())
    result.false_identified = int(recovery.decoys.identified.sum())
    if recovery.embeddings is not None:
        result.embeddings_recovered = int(recovery.embeddings.sum())
        result.embeddings_false_recovered = recovery.false_embeddings


def _exposed(shares: np.ndarray) -> int:
    return int((shares > 1 - FALSE_ALARMS).sum())


def _by_class(fit: LabelFit, shares: np.ndarray) -> dict[str, ClassExposure]:
    scored = np.isfinite(shares)
    classes, shares = fit.classes[: len(shares)][scored], shares[scored]
    return {
        printable(fit.class_name(number)): ClassExposure(
            files=int((classes == number).sum()), exposed=_exposed(shares[classes == number])
        )
        for number in np.unique(classes).tolist()
    }


def _record_exposure(result: AuditResult, measurement: Measurement) -> None:
    membership = measurement.membership
    assert membership and measurement.fit
    main, loss = membership.main, membership.loss
    result.tolerate = membership.tolerate
    result.exposure_method = membership.method
    result.exposure_files = len(main.members)
    result.exposure_controls = len(main.controls)
    result.exposed = _exposed(measurement.shares(main))
    result.exposure_rate = main.rate if main.interval else None
    result.exposure_interval = list(main.interval) if main.interval else None
    result.exposure_auc = main.auc
    result.exposure_strict_rate = main.strict_rate
    result.witnesses = {
        name: Witness(
            rate=found.rate if found.interval else None,
            interval=list(found.interval) if found.interval else None,
            auc=found.auc,
            alarm=name in membership.alarms,
        )
        for name, found in membership.witnesses.items()
    }
    result.unread_change = membership.unread_change
    result.epsilon_at_least = membership.epsilon
    result.loss_exposed = _exposed(measurement.shares(loss))
    result.loss_exposure_rate = loss.rate if loss.interval else None
    result.loss_auc = loss.auc
    result.source_auc = membership.source.exposure.auc if membership.source else None
    result.exposure_by_class = _by_class(measurement.fit, main.shares)
    result.exposure_curve = exposure_curve(main)
    result.loss_exposure_curve = exposure_curve(loss)


def record_figures(result: AuditResult, evidence: Evidence) -> None:
    """Set the result's figures. Those of a stage that did not end stay unset."""
    found = evidence.found
    result.attacks = found.attacks if found else []
    result.candidates = len(found.images) if found else 0
    result.confident = found.confident if found else 0
    result.agreed = found.images_agreed if found else 0
    if evidence.data:
        _record_files(result, evidence.data)
    if evidence.fit:
        _record_fit(result, evidence.fit)
    if evidence.recovery:
        _record_matches(result, evidence.recovery)
    if evidence.measurement and evidence.membership:
        _record_exposure(result, evidence.measurement)
