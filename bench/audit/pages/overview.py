"""A release manager's questions, answered in plain words from the figures of audit.json.

Nothing here quotes the user's own text, so the answers may be passed on.
"""

from dataclasses import dataclass

from bench.audit.result import AuditResult
from bench.audit.verdict import Status

# By the worst kind of leak or, with none, by the verdict.
HEADLINES = {
    "pictures": "This model gives away its training files: pictures of them were rebuilt.",
    "embeddings": "This model gives away embeddings of its training files.",
    "membership": "This model reveals which files it was trained on.",
    "suspect": "This model seems to give away training images.",
    "nothing-found": "This speaks only of the files given, the weights read and any base named.",
    "inconclusive": "This audit could not decide.",
}
UNTRAINED = "They hold nothing of any file. That says nothing of the model once it is trained."
# What is said of pictures that were not shown to leak, by their check's status.
NO_PICTURES: dict[Status, str] = {
    "cleared": "No picture was rebuilt.",
    "not-tested": "Pictures were not ruled out.",
    "not-applicable": "No attack on pictures applies, so they were not ruled out.",
}
KINDS = {
    "pictures": "Pictures: anyone with the weights can rebuild training images.",
    "embeddings": "Embeddings: anyone with the weights can rebuild the lists of numbers by which "
    "the model describes training images, and search for those images.",
    "membership": "Membership: anyone with the weights and an image can tell whether the model "
    "was trained on it.",
}
MOST_CAUSES = 2  # of an inconclusive verdict, on the first screen


@dataclass(frozen=True)
class Answers:
    """What a page's first screen says."""

    ship: str
    what: list[str]
    how_many: list[str]
    how_sure: list[str]


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


def _is_untrained(result: AuditResult) -> bool:
    return result.verdict == "nothing-found" and result.files is None


def _on_pictures(result: AuditResult) -> str:
    status = result.checks["pictures"].status
    if status == "not-tested" and not result.attacks:
        return "No picture was sought."
    return NO_PICTURES[status]


def headline(result: AuditResult) -> str:
    """Return the verdict in a sentence or two."""
    if _is_untrained(result):
        return UNTRAINED
    if not result.found or result.leaks("pictures"):
        return HEADLINES["pictures" if result.found else str(result.verdict)]
    return f"{HEADLINES[result.found[0]]} {_on_pictures(result)}"


def _ship(result: AuditResult) -> str:
    if _is_untrained(result):
        return "These weights are untrained."
    return {
        "leaks": "Do not ship this model.",
        "suspect": "Do not ship this model yet.",
        "inconclusive": "This model is not cleared to ship.",
        "nothing-found": f"No leak of these {result.files} training files was found.",
    }[str(result.verdict)]


def _what(result: AuditResult) -> list[str]:
    if result.found:
        others = [] if result.leaks("pictures") else [_on_pictures(result)]
        return [KINDS[kind] for kind in result.found] + others
    if result.verdict == "suspect":
        return ["Probably pictures: what was rebuilt from the weights looks like real images."]
    if result.verdict == "inconclusive":
        return ["Not known. No leak was shown, but one may have been missed."]
    if _is_untrained(result):
        return ["Nothing: the weights show no sign of training."]
    return ["No leak of membership was found, beyond what you tolerate.", _on_pictures(result)]


def _how_many_exposed(result: AuditResult) -> list[str]:
    """Give the count. Where the area alone raised the alarm, that comes first."""
    rate, lines = result.exposure_rate, []
    whole = result.exposure_files == result.distinct_files
    files = f"{result.files} training files" if whole else "the files that were scored"
    share = (result.exposed or 0) / (result.files or 1) if rate is None else rate
    if result.leaks("membership") and share <= (result.tolerate or 0):
        lines.append(
            f"The files leak as a group: one outscores an unseen image {result.exposure_auc:.0%} "
            "of the time, where chance gives 50%."
        )
    if rate is None:
        count = f"{result.exposed} of {files} score above every unseen image"
        return [*lines, f"{count}, but there are too few of those to give a rate."]
    count = f"{result.exposed} of {files} stand out from unseen images ({percent(rate)})."
    return [*lines, f"{count} Chance alone gives 1%."]


def _how_many(result: AuditResult) -> list[str]:
    if result.files is None:
        agreed = f"About {result.agreed} images. " if result.verdict == "suspect" else ""
        return [f"{agreed}No training files were read, so none could be counted."]
    lines, files = [], result.files
    if result.leaks("pictures"):
        lines.append(
            f"{result.identified} of {files} training files can be recognised in a rebuilt "
            f"picture, and {result.recovered} of those match it closely."
        )
    if result.leaks("embeddings"):
        lines.append(f"The embeddings of {result.embeddings_recovered} of {files} were rebuilt.")
    if result.verdict == "inconclusive" and result.checks["membership"].status != "cleared":
        lines.append("Not settled.")
    if result.exposed is not None and (result.leaks("membership") or not result.found):
        lines += _how_many_exposed(result)
    return lines


def _how_sure(result: AuditResult) -> list[str]:
    if result.verdict == "inconclusive":
        causes = [each.text for each in result.remarks if each.blocks_pass and not each.private]
        return ["Not sure either way. Do not read this as a pass.", *causes[:MOST_CAUSES]]
    if _is_untrained(result):
        return ["Sure, unless training changed the weights too little to show."]
    lines = {
        "leaks": ["Sure. A model that never saw these files gives this less than once in 100."],
        "suspect": ["Fairly sure: separate runs of the attack agree. Look at the pictures."],
        "nothing-found": ["This is no proof of privacy: a better attack may find more."],
    }[str(result.verdict)]
    if result.leaks("pictures"):
        lines.append(
            f"Of {result.decoys} unseen images that were put to the same test, "
            f"{result.false_identified} passed it."
        )
    elif result.exposure_interval and result.tolerate:
        low, high = map(percent, result.exposure_interval)
        lines.append(
            f"At 95% confidence, {low} to {high} of the files stand out. "
            f"You tolerate {100 * result.tolerate:g}%."
        )
    return lines


def answers(result: AuditResult) -> Answers:
    return Answers(_ship(result), _what(result), _how_many(result), _how_sure(result))
