"""Whether the model and its files were read right. If they were not, a leak would be missed."""

from bench.audit.checks.membership.rule import Membership
from bench.audit.verdict import Check, Remark, blocked, doubt, note
from bench.models.data.fit import LabelFit
from bench.models.data.owner_data import OwnerData, describe_sample

FIT_UNCHECKED = (
    "Nothing shows that the model was read right: with a wrong --mean, --std or --transform, a "
    "leak would be missed. Give the training files' labels, as class folders, an array or a table, "
    "so that the model's fit can be checked."
)

GIVES_EMBEDDINGS = (
    "The model gives an embedding and no classes, so no label can show that it was read right, and "
    "exposure is weaker. If it was trained with a head, audit it with that head."
)


def _on_unread(data: OwnerData, membership: Membership | None) -> Remark:
    """Count the unread files as exposed. They block a pass unless even that is tolerated."""
    unread = data.unread_members
    share = unread / (unread + data.members.distinct)
    text = f"{unread} training file(s) could not be read, {share:.1%} of all: {data.unread_causes}."
    if not membership:
        return doubt("files-unread", text)
    most = max((found.interval or (0, 1))[1] for found in membership.witnesses.values())
    unscored = share + (1 - share) * membership.main.left_out
    if unscored + (1 - unscored) * most <= membership.tolerate:
        return note("files-unread", f"{text} Even if all are exposed, that is tolerated.")
    return doubt("files-unread", f"{text} They may be exposed: convert or mend them.")


def judge_reading(
    data: OwnerData | None, fit: LabelFit | None, membership: Membership | None
) -> tuple[Check, list[Remark]]:
    """Clear the reading if enough files were read, and the model fits their labels."""
    remarks = []
    if data and data.unread_members:
        remarks.append(_on_unread(data, membership))
    if data and (skipped := data.reader.skipped["train"]):
        text = describe_sample("--train-data", len(data.members), skipped)
        remarks.append(doubt("files-sampled", text))
    if not fit:
        return Check("not-tested", "The model was not run on its training files."), remarks
    if fit.misfit:
        remarks.append(doubt("misfit", fit.misfit))
    if fit.underfit:
        remarks.append(doubt("underfitted", fit.underfit))
    if fit.task == "embedding":
        remarks.append(doubt("gives-embeddings", GIVES_EMBEDDINGS))
    elif fit.accuracy is None:
        remarks.append(doubt("fit-unchecked", FIT_UNCHECKED))
    return blocked(remarks) or Check("cleared", "The model fits its files' labels."), remarks
