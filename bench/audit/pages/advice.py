"""What to do next, given what was found. It quotes nothing of the user's.

A test holds the heads' figures to the published results.
"""

from bench.audit.result import AuditResult

PRIVATE_HEAD = (
    "Freeze a strong public backbone, and train only its head, with differential privacy (DP-SGD "
    "at ε = 4). On our 120 photographs that took exposure from 100% to 2.5%, and accuracy from "
    "85% to 81%. The manual's guide to fixing a leak has the code."
)
FROZEN_ALONE = "Freezing the backbone is not enough by itself: a plain head still exposed 84%."
FROM_SCRATCH = (
    "Retrain with differential privacy (DP-SGD), the only remedy with a guarantee. On our 100 "
    "digits, ε = 8 took the recovered images from 91 to 0, and accuracy from 79% to 74%."
)
SECURE_START = (
    "The starting weights were computed from these, which makes the leak far worse. Draw them from "
    "a secure generator, as the guide to fixing a leak shows. That costs no accuracy, and took our "
    "recovered images from 100 to 29, so it is not enough by itself."
)
SAME_SOURCE = (
    "The controls differ in source from the training files. For a clean measure, set aside a "
    "random part of one collection before you train."
)
COMPARE = "Audit again, and set the two side by side: trainrecon report BEFORE AFTER."
GIVE_FILES = "Give --train-data and --control-data, to see which files leak and to test membership."


def _remedies(result: AuditResult) -> list[str]:
    if result.fine_tuned:
        return [PRIVATE_HEAD, FROZEN_ALONE]
    return [FROM_SCRATCH, SECURE_START] if result.start_rewound else [FROM_SCRATCH]


def advice(result: AuditResult) -> list[str]:
    """Return the next steps, the most pressing first."""
    verdict, found = result.verdict, result.found
    source = [SAME_SOURCE] if result.source_auc else []
    if verdict == "leaks":
        private = "it is private which images were used" if found == ["membership"] else None
        hold = f"Hold these weights back if {private or 'the training images are private'}."
        return [hold, *_remedies(result), *source, COMPARE]
    if verdict == "suspect":
        return [
            "Hold these weights back, and look at the candidates.",
            GIVE_FILES,
            *_remedies(result),
        ]
    if verdict == "inconclusive":
        return ["Do not read this as a pass. Remove the causes, and audit again.", *source]
    keep = "Keep summary.html with the release, and audit again after every retraining."
    return [GIVE_FILES, keep] if result.files is None else [keep]
