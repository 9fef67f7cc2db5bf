"""A release manager's questions, answered in plain words from the figures of audit.json.

Nothing here quotes the user's own text, so the answers may be passed on.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Facts = Mapping[str, Any]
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
    ship: str
    what: list[str]
    how_many: list[str]
    how_sure: list[str]


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


def _what(facts: Facts) -> list[str]:
    if facts["found"]:
        unseen = ["No picture was shown to leak."] * ("pictures" not in facts["found"])
        return [KINDS[kind] for kind in facts["found"]] + unseen
    if facts["verdict"] == "suspect":
        return ["Probably pictures: what was rebuilt from the weights looks like real images."]
    if facts["verdict"] == "inconclusive":
        return ["Not known. No leak was shown, and none was ruled out."]
    if "files" not in facts:
        return ["No picture was found. Membership was not tested: that takes the training files."]
    unchecked = ["No attack gave a picture to check."] * (not facts["candidates"])
    return ["No leak was found, of pictures or of membership beyond what you tolerate.", *unchecked]


def _how_many(facts: Facts) -> list[str]:
    if "files" not in facts:
        agreed = f"About {facts['confident']} images. " * (facts["verdict"] == "suspect")
        return [f"{agreed}No training files were read, so none could be counted."]
    lines, files, found = [], facts["files"], facts["found"]
    if "pictures" in found:
        lines.append(
            f"{facts['identified']} of {files} training files can be recognised in a rebuilt "
            f"picture, and {facts['recovered']} of those match it closely."
        )
    if "embeddings" in found:
        lines.append(f"The embeddings of {facts['embeddings_recovered']} of {files} were rebuilt.")
    if "exposed" in facts and ("membership" in found or not found):
        rate = facts["exposure_rate"]
        lines.append(
            f"{facts['exposed']} of {files} training files stand out from unseen images"
            + ("." if rate is None else f" ({percent(rate)}). Chance alone gives 1%.")
        )
    return lines or [f"None of the {files} training files was measured."]


def _how_sure(facts: Facts) -> list[str]:
    verdict, found, interval = facts["verdict"], facts["found"], facts.get("exposure_interval")
    lines = {
        "leaks": ["Sure. A model that never saw these files gives this less than once in 100."],
        "suspect": ["Fairly sure: separate runs of the attack agree. Look at the pictures."],
        "inconclusive": ["Not sure either way."],
        "nothing-found": ["This is no proof of privacy: a better attack may find more."],
    }[verdict]
    if "pictures" in found:
        lines.append(
            f"Of {facts['decoys']} unseen images that were put to the same test, "
            f"{facts['false_identified']} passed it."
        )
    elif interval:
        low, high = map(percent, interval)
        lines.append(
            f"At 95% confidence, {low} to {high} of the files stand out. "
            f"You tolerate {100 * facts['tolerate']:g}%."
        )
    return lines


def answers(facts: Facts) -> Answers:
    return Answers(SHIP[facts["verdict"]], _what(facts), _how_many(facts), _how_sure(facts))
