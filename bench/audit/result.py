"""What audit.json holds."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from bench.audit.checks.membership.epsilon import CHANCE, epsilon_at_least
from bench.audit.checks.membership.measuring import Exposing
from bench.audit.checks.membership.rule import Membership
from bench.audit.checks.pictures.matching import Recovery
from bench.audit.pages.advice import advice
from bench.audit.pages.comparison import AUDIT_FORMAT
from bench.audit.pages.curves import exposure_curve
from bench.audit.request import AuditRequest
from bench.audit.verdict import Evidence, Verdict
from bench.errors import printable
from bench.models.data.fit import Labelled
from bench.models.loading import AuditedModel
from bench.pipeline.jobs import versions
from bench.scoring.exposure import FALSE_ALARMS


def _of_labels(labelled: Labelled) -> dict[str, Any]:
    if labelled.task == "regression":
        return {"task": labelled.task, "accuracy": None, "explained_variance": labelled.accuracy}
    unseen = labelled.control_accuracy
    return {"task": labelled.task, "accuracy": labelled.accuracy, "control_accuracy": unseen}


def _of_matches(recovery: Recovery) -> dict[str, Any]:
    facts = {
        "recovered": int(recovery.matches.recovered.sum()),
        "near_exact": int(recovery.matches.near_exact.sum()),
        "false_recovered": int(recovery.decoys.recovered.sum()),
        "identified": int(recovery.matches.identified.sum()),
        "false_identified": int(recovery.decoys.identified.sum()),
        "decoys": len(recovery.decoys.recovered),
    }
    if recovery.embeddings is not None:
        facts["embeddings_recovered"] = int(recovery.embeddings.sum())
        facts["embeddings_false_recovered"] = recovery.false_embeddings
    return facts


def _epsilon(membership: Membership) -> float:
    """A difference of source would count as ε, so only a leak beyond it does, less its own."""
    main, source = membership.main, membership.source
    # These chances allow for an uneven mix of classes, and the bound does not.
    if min(main.chance, main.auc_chance) > CHANCE or source and not membership.leaks:
        return 0.0
    least = epsilon_at_least(main.members, main.controls, max(1, membership.tried))
    alone = epsilon_at_least(source.exposure.members, source.exposure.controls) if source else 0
    return round(max(0.0, least - alone), 2)


def _of_exposure(exposing: Exposing, membership: Membership) -> dict[str, Any]:
    main, loss = membership.main, membership.loss
    exposed, by_loss = (int((exposing.shares(e) > 1 - FALSE_ALARMS).sum()) for e in (main, loss))
    return {
        "tolerate": membership.tolerate,
        "exposure_method": membership.method,
        "exposure_files": len(main.members),
        "exposure_controls": len(main.controls),
        "exposed": exposed,
        "exposure_rate": main.interval and main.rate,
        "exposure_interval": main.interval and list(main.interval),
        "exposure_auc": main.auc,
        "epsilon_at_least": _epsilon(membership),
        "loss_exposed": by_loss,
        "loss_exposure_rate": loss.interval and loss.rate,
        "loss_auc": loss.auc,
        "source_auc": membership.source and membership.source.exposure.auc,
        "exposure_by_class": _by_class(exposing, main.shares),
        "exposure_curve": exposure_curve(main.shares, main.worth),
        "loss_exposure_curve": exposure_curve(loss.shares, loss.worth),
    }


def _by_class(exposing: Exposing, shares: np.ndarray) -> dict[str, dict[str, int]]:
    assert exposing.labelled
    classes, scored = exposing.labelled.classes[: len(shares)], np.isfinite(shares)
    return {
        printable(exposing.labelled.names.get(each, str(each))): {
            "files": int((own := scored & (classes == each)).sum()),
            "exposed": int((shares[own] > 1 - FALSE_ALARMS).sum()),
        }
        for each in np.unique(classes[scored]).tolist()
    }


def _assumptions(audited: AuditedModel, evidence: Evidence) -> list[str]:
    found, exposing, lines = evidence.found, evidence.exposing, list(audited.assumptions)
    for part in (evidence.data, exposing and exposing.labelled):
        lines += part.notes if part else []
    lines += exposing.views if exposing else []
    if evidence.survey and not (found and any("notes" in a["diagnostics"] for a in found.attacks)):
        lines += [f"auto: {note}." for note in evidence.survey.notes]
    for attack in found.attacks if found else ():
        notes = str(attack["diagnostics"].get("notes", "")).splitlines()
        lines += [f"{attack['name']}: {note}." for note in notes]
    return lines


def facts_of(
    request: AuditRequest, audited: AuditedModel, evidence: Evidence, verdict: Verdict
) -> dict[str, Any]:
    found, exposing, survey = evidence.found, evidence.exposing, evidence.survey
    facts: dict[str, Any] = {
        "format": AUDIT_FORMAT,
        "verdict": verdict.word,
        "finished": evidence.finished,
        "headline": verdict.headline,
        "found": verdict.found,
        "reasons": list(map(printable, verdict.reasons)),
        "advice": [],
        "assumptions": list(map(printable, _assumptions(audited, evidence))),
        "model": printable(request.model_name),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": printable(request.command or request.as_a_call()),
        "weights_sha256": audited.sha256,
        "fine_tuned": audited.target.base_model is not None,
        "start_rewound": bool(survey and survey.start or found and found.start),
        "attacks": found.attacks if found else [],
        "candidates": len(found.images) if found else 0,
        "confident": found.confident if found else 0,
        "agreed": found.images_agreed if found else 0,
    }
    facts |= evidence.data.facts if evidence.data else {}
    facts |= _of_labels(exposing.labelled) if exposing and exposing.labelled else {}
    facts |= _of_matches(evidence.recovery) if evidence.recovery else {}
    facts |= _of_exposure(exposing, exposing.membership) if exposing and exposing.membership else {}
    return facts | {"advice": advice(facts), "versions": versions(), "device": request.device}
