"""From what an audit found to one of four words, with the reasons and what to do."""

from dataclasses import dataclass, field

from bench.audit.attacking import Findings
from bench.audit.evidence import Recovery
from bench.audit.labels import Labelled
from bench.audit.owner_data import OwnerData
from bench.scoring.controls import FEW
from bench.scoring.exposure import FEWEST_CONTROLS, Exposure

SUSPECT_FROM = 3  # confident candidates
EXPOSURE_CHANCE, LEAST_EXPOSED = 0.001, 0.05  # less than this share may be a difference of source
HEADLINES = {
    "leaks": "This model gives away its training files.",
    "suspect": "This model seems to give away training images.",
    "nothing-found": "These attacks found nothing in this model.",
    "inconclusive": "This audit could not decide.",
}
REMEDIES = [
    "Do not release these weights if the training images are private.",
    "Retrain with DP-SGD, the only defence that carries a guarantee, or on many more images.",
    "If the model was trained from scratch, draw its start from a secure generator as well.",
]
ADVICE = {
    "leaks": REMEDIES,
    "suspect": [
        "Look at the candidates. Give --train-data and --control-data to see which files leak.",
        *REMEDIES,
    ],
    "nothing-found": ["Keep this report with the release, and audit again after every retraining."],
    "inconclusive": ["Do not read this as a pass. Remove the causes named above, and audit again."],
}


@dataclass
class Evidence:
    """All that the stages found. A stage that did not end leaves None, and a line in `gaps`."""

    found: Findings | None = None
    data: OwnerData | None = None
    labelled: Labelled | None = None
    recovery: Recovery | None = None
    exposure: Exposure | None = None
    loss_exposure: Exposure | None = None
    exposure_method: str = "the loss"
    gaps: list[str] = field(default_factory=list)


def _measured(evidence: Evidence) -> tuple[bool, list[str]]:
    """Whether the owner's files leak, and the figures in words."""
    leaks, lines = False, []
    if recovery := evidence.recovery:
        own, decoys = recovery.matches.recovered, recovery.decoys.recovered
        leaks = recovery.clear or recovery.embeddings_clear
        lines.append(
            f"{own.sum()} of {len(own)} training images were recovered, and {decoys.sum()} of "
            f"{len(decoys)} decoys passed the same test."
            + " Chance could explain that many."
            * (bool(own.any()) and not recovery.clear)
        )
        if recovery.embeddings is not None:
            lines.append(
                f"Recovered embeddings match {recovery.embeddings.sum()} training files, and "
                f"{recovery.false_embeddings} decoys."
            )
    if exposure := evidence.exposure:
        exposed = exposure.exposed
        leaks |= exposure.chance < EXPOSURE_CHANCE and exposed.mean() >= LEAST_EXPOSED
        told = f"By {evidence.exposure_method}, {exposed.sum()} of {len(exposed)} training files"
        if exposure.interval:
            low, high = exposure.interval
            told += (
                f" are exposed: they can be told from unseen images at 1% false alarms "
                f"({exposed.mean():.0%}; 95% interval {low:.0%} to {high:.0%})."
            )
        else:
            told += (
                " score above every control. There are too few controls to give a rate of "
                f"exposure: it takes {FEWEST_CONTROLS}."
            )
        lines.append(told)
    if evidence.data and (count := len(evidence.data.controls.names)) < FEW:
        lines.append(f"With only {count} controls, a generic picture can pass as recovered.")
    return leaks, lines


def judge(evidence: Evidence) -> tuple[str, list[str]]:
    """What was found outranks what was left undone, and both are always said."""
    found, (leaks, lines) = evidence.found, _measured(evidence)
    undone = list(evidence.gaps)
    if evidence.labelled and evidence.labelled.misfit:
        undone.append(evidence.labelled.misfit)
    if not found:
        return "inconclusive", lines + undone
    for attack in found.having("failed", "timeout", "interrupted"):
        undone.append(f"The attack {attack['name']} did not end: {attack['reason']}.")
    skips = [
        f"The attack {a['name']} does not suit it: {a['reason']}." for a in found.having("skipped")
    ]
    if len(skips) == len(found.attacks):
        undone.append("No image was sought. If the model was fine-tuned, give --base.")
    agreed = f"Independent runs agree on {found.confident} candidates that look like images."
    suspect = found.confident >= SUSPECT_FROM
    if leaks:
        return "leaks", lines + skips + undone
    if suspect and not evidence.recovery:
        return "suspect", [agreed, *lines, *skips, *undone]
    if suspect:
        undone.append(f"{agreed} They do not match these files: were others trained on too?")
    elif not evidence.data and found.embeddings is not None:
        undone.append("Embeddings were rebuilt, and only --train-data can show what they match.")
    elif not evidence.data and not found.judged and found.having("ok"):
        undone.append("One run has no other to agree with. Add an --attack, or give --train-data.")
    elif found.having("ok") and not len(found.images):
        lines.append("Result: no signal found. The weights that were read look like random ones.")
    elif found.having("ok") and not evidence.data:
        lines.append(f"Of {len(found.images)} candidates, runs agree on only {found.confident}.")
    if not evidence.data:
        lines.append("With no training files, exposure was not measured.")
    return "inconclusive" if undone else "nothing-found", skips + undone + lines
