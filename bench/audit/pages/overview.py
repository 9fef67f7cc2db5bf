"""A release manager's questions, answered in plain words from the figures of audit.json.

Nothing here quotes the user's own text, so the answers may be passed on.
"""

from dataclasses import dataclass

from bench.audit.result import AuditResult

# By the worst kind of leak or, with none, by the verdict.
HEADLINES = {
    "pictures": "This model gives away its training files: pictures of them were rebuilt.",
    "embeddings": "This model gives away embeddings of its training files. No picture was rebuilt.",
    "membership": "This model reveals which files it was trained on. No picture was rebuilt.",
    "suspect": "This model seems to give away training images.",
    "nothing-found": "This audit could have found a leak, and found none.",
    "inconclusive": "This audit could not decide.",
}
SHIP = {
    "leaks": "Do not ship this model.",
    "suspect": "Do not ship this model yet.",
    "inconclusive": "This model is not cleared to ship.",
    "nothing-found": "This audit found no reason to hold this model back.",
}
KINDS = {
    "pictures": "Pictures: anyone with the weights can rebuild training images.",
    "embeddings": "Embeddings: anyone with the weights can rebuild the lists of numbers by which "
    "the model describes training images, and search for those images.",
    "membership": "Membership: anyone with the weights and an image can tell whether the model "
    "was trained on it.",
}


@dataclass(frozen=True)
class Answers:
    """What a page's first screen says."""

    ship: str
    what: list[str]
    how_many: list[str]
    how_sure: list[str]


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


def _what(result: AuditResult) -> list[str]:
    if result.found:
        unseen = [] if result.leaks("pictures") else ["No picture was shown to leak."]
        return [KINDS[kind] for kind in result.found] + unseen
    if result.verdict == "suspect":
        return ["Probably pictures: what was rebuilt from the weights looks like real images."]
    if result.verdict == "inconclusive":
        return ["Not known. No leak was shown, and none was ruled out."]
    if result.files is None:
        return ["No picture was found. Membership was not tested: that takes the training files."]
    unchecked = [] if result.candidates else ["No attack gave a picture to check."]
    return ["No leak was found, of pictures or of membership beyond what you tolerate.", *unchecked]


def _how_many(result: AuditResult) -> list[str]:
    if result.files is None:
        agreed = f"About {result.confident} images. " if result.verdict == "suspect" else ""
        return [f"{agreed}No training files were read, so none could be counted."]
    lines, files = [], result.files
    if result.leaks("pictures"):
        lines.append(
            f"{result.identified} of {files} training files can be recognised in a rebuilt "
            f"picture, and {result.recovered} of those match it closely."
        )
    if result.leaks("embeddings"):
        lines.append(f"The embeddings of {result.embeddings_recovered} of {files} were rebuilt.")
    if result.exposed is not None and (result.leaks("membership") or not result.found):
        rate = result.exposure_rate
        lines.append(
            f"{result.exposed} of {files} training files stand out from unseen images"
            + ("." if rate is None else f" ({percent(rate)}). Chance alone gives 1%.")
        )
    return lines or [f"None of the {files} training files was measured."]


def _how_sure(result: AuditResult) -> list[str]:
    assert result.verdict
    lines = {
        "leaks": ["Sure. A model that never saw these files gives this less than once in 100."],
        "suspect": ["Fairly sure: separate runs of the attack agree. Look at the pictures."],
        "inconclusive": ["Not sure either way."],
        "nothing-found": ["This is no proof of privacy: a better attack may find more."],
    }[result.verdict]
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
    assert result.verdict
    return Answers(SHIP[result.verdict], _what(result), _how_many(result), _how_sure(result))
