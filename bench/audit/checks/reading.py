"""Whether the model and its files were read right. If they were not, a leak would be missed."""

from bench.audit.verdict import Check, Remark, blocked, doubt
from bench.models.data.fit import LabelFit
from bench.models.data.owner_data import OwnerData, describe_sample

FIT_UNCHECKED = (
    "Nothing shows that the model was read right: with a wrong --mean, --std or --transform, a "
    "leak would be missed. Give the training files' labels, as class folders or an array, so that "
    "the model's fit can be checked."
)


def judge_reading(data: OwnerData | None, fit: LabelFit | None) -> tuple[Check, list[Remark]]:
    """Clear the reading if there was time for every file, and the model fits their labels."""
    remarks = []
    if data and (skipped := data.reader.skipped["train"]):
        text = describe_sample("--train-data", len(data.members), skipped)
        remarks.append(doubt("files-sampled", text))
    if not fit:
        return Check("not-tested", "The model was not run on its training files."), remarks
    if fit.misfit:
        remarks.append(doubt("misfit", fit.misfit))
    if fit.accuracy is None:
        remarks.append(doubt("fit-unchecked", FIT_UNCHECKED))
    return blocked(remarks) or Check("cleared", "The model fits its files' labels."), remarks
