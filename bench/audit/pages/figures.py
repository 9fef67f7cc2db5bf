"""The table of an audit's figures, each with its meaning. It quotes nothing of the user's."""

from collections.abc import Iterator

from bench.audit.checks.membership.epsilon import DELTA
from bench.audit.pages.overview import Facts, percent

Row = tuple[str, str, str]
EPSILON = (
    "ε is the budget of differential privacy, and less is more private. At 95% confidence, "
    f"training with a smaller ε (at δ = {DELTA:.5f}) would have exposed less. This assumes that "
    "chance alone decided which images were trained on and which are controls, and that each "
    "counts on its own. It is a lower bound: 0 promises nothing."
)


def _of_fit(facts: Facts) -> Iterator[Row]:
    if (own := facts.get("accuracy")) is not None:
        yield "accuracy on training files", percent(own), "It shows that the model was read right."
    if (unseen := facts.get("control_accuracy")) is not None:
        yield "accuracy on controls", percent(unseen), "What a remedy's cost is measured against."
    if (explained := facts.get("explained_variance")) is not None:
        meaning = "Of the training files' numbers. It shows that the model was read right."
        yield "variance explained", percent(explained), meaning


def _of_pictures(facts: Facts) -> Iterator[Row]:
    meanings = {
        "identified": "A picture rebuilt from the weights picks the file out from the controls. "
        "Decoys are controls that were put to the same test, to show what chance gives.",
        "recovered": "A rebuilt picture also matches the file's pixels.",
    }
    for key, meaning in meanings.items() if "decoys" in facts and facts["candidates"] else ():
        yield key, f"{facts[key]}, and {facts[f'false_{key}']} of {facts['decoys']} decoys", meaning


def _of_exposure(facts: Facts) -> Iterator[Row]:
    if "exposure_auc" not in facts:
        return
    if interval := facts["exposure_interval"]:
        yield (
            "exposed",
            f"{percent(facts['exposure_rate'])} ({' to '.join(map(percent, interval))})",
            "The training files that score above 99% of the controls, with a 95% interval. Chance "
            f"gives 1%, and {100 * facts['tolerate']:g}% is tolerated.",
        )
    meaning = "How often a training file scores above a control. Chance gives 0.5, certainty 1."
    yield "area under the curve", f"{facts['exposure_auc']:.2f}", meaning
    rough = " These two sets differ in source, so it is rough, and counts only what lies beyond."
    meaning = EPSILON + rough * bool(facts["source_auc"])
    yield "ε is at least", f"{facts['epsilon_at_least']:.2f}", meaning


def figures(facts: Facts) -> list[Row]:
    if "files" not in facts:
        return []
    meaning = "A control is an image of the same kind that the model never saw."
    counts = "training files, controls", f"{facts['files']}, {facts['controls']}", meaning
    return [counts, *_of_pictures(facts), *_of_exposure(facts), *_of_fit(facts)]
