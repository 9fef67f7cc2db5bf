"""The table of an audit's figures, each with its meaning. It quotes nothing of the user's."""

from collections.abc import Iterator

from bench.audit.checks.membership.epsilon import DELTA
from bench.audit.pages.coverage import count_or_status
from bench.audit.pages.overview import percent
from bench.audit.result import AuditResult

Row = tuple[str, str, str]
WITNESSES = {
    "body": "The score that reads every layer but the last.",
    "head": "The score that reads the last layer.",
    "loss": "The score that reads only how well the model fits a file.",
}
EPSILON = (
    "ε is the budget of differential privacy, and less is more private. At 95% confidence, "
    f"training with a smaller ε (at δ = {DELTA:.5f}) would have exposed less. This assumes that "
    "chance alone decided which images were trained on and which are controls, and that each "
    "counts on its own. It is a lower bound: 0 promises nothing."
)
# The codes of the remarks by which a model's fit does not show that it was read right.
POOR_FIT = {"misfit", "underfitted"}


def _of_fit(result: AuditResult) -> Iterator[Row]:
    meaning = "It is well above chance, which suggests that the model was read right."
    if any(remark.code in POOR_FIT for remark in result.remarks):
        meaning = "It is too low to rule out that the model was misread, which would hide a leak."
    if (own := result.accuracy) is not None:
        yield "accuracy on training files", percent(own), meaning
    if (unseen := result.control_accuracy) is not None:
        yield "accuracy on controls", percent(unseen), "What a remedy's cost is measured against."
    if (explained := result.explained_variance) is not None:
        yield "variance explained", percent(explained), f"Of the training files' numbers. {meaning}"


def _of_pictures(result: AuditResult) -> Iterator[Row]:
    def counted(own: int | None, false: int | None) -> str:
        shown = count_or_status(result, "pictures", own)
        if shown.isdigit() and result.candidates:
            return f"{shown}, and {false} of {result.decoys} decoys"
        return shown

    yield (
        "identified",
        counted(result.identified, result.false_identified),
        "A picture rebuilt from the weights picks the file out from the controls. Decoys are "
        "controls that were put to the same test, to show what chance gives.",
    )
    meaning = "A rebuilt picture also matches the file's pixels."
    yield "recovered", counted(result.recovered, result.false_recovered), meaning


def _of_exposure(result: AuditResult) -> Iterator[Row]:
    if result.exposure_auc is None or result.tolerate is None:
        return
    if (interval := result.exposure_interval) and result.exposure_rate is not None:
        yield (
            "exposed",
            f"{percent(result.exposure_rate)} ({' to '.join(map(percent, interval))})",
            "The training files that score above 99% of the controls, with a 95% interval. Chance "
            f"gives 1%, and {100 * result.tolerate:g}% is tolerated.",
        )
    if (strict := result.exposure_strict_rate) is not None:
        meaning = "The training files that score above 99.9% of the controls. Chance gives 0.1%."
        yield "exposed at 0.1% false alarms", percent(strict), meaning
    meaning = "How often a training file scores above a control. Chance gives 0.5, certainty 1."
    yield "area under the curve", f"{result.exposure_auc:.2f}", meaning
    for name, witness in result.witnesses.items():
        rate = "" if witness.rate is None else f"{percent(witness.rate)} exposed, "
        alarm = " It shows a leak." if witness.alarm else ""
        yield f"by the {name} alone", f"{rate}area {witness.auc:.2f}", WITNESSES[name] + alarm
    rough = " These two sets differ in source, so it is rough, and counts only what lies beyond."
    meaning = EPSILON + rough if result.source_auc else EPSILON
    yield "ε is at least", f"{result.epsilon_at_least:.2f}", meaning


def figures(result: AuditResult) -> list[Row]:
    """Return the name, the value and the meaning of each figure that was measured."""
    if result.files is None:
        return []
    meaning = "A control is an image of the same kind that the model never saw."
    counts = "training files, controls", f"{result.files}, {result.controls}", meaning
    return [counts, *_of_pictures(result), *_of_exposure(result), *_of_fit(result)]
