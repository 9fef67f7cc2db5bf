"""Whether a model that errs on its training files would fit them with another normalisation."""

from dataclasses import replace

from bench.datasets.arrays import as_pixels
from bench.datasets.stack import Pixels
from bench.models.data.fit import LabelFit
from bench.models.loading import LoadedModel
from bench.scoring.margins import predictions
from bench.scoring.outputs import outputs

DOUBTFUL_ERRORS = 0.1  # a model that errs so often is tried with the usual normalisations
RETRIED_FILES = 128
MENDED_SHARE = 0.5  # of its errors: if another normalisation mends so many, the given one is wrong
FEWEST_MENDED = 8  # files
USUAL_NORMALISATIONS = {
    "--mean 0 --std 1": (0.0, 1.0),
    "--mean 0.5 --std 0.5": (0.5, 0.5),
    "--mean 0.45 --std 0.225": (0.45, 0.225),
}


def with_normalisation_checked(fit: LabelFit, model: LoadedModel, members: Pixels) -> LabelFit:
    """Give the fit a `misfit` if the model fits clearly better under a usual normalisation."""
    if fit.task != "classification" or fit.given is None:
        return fit
    labels = fit.given[:RETRIED_FILES]
    errors = int((labels != predictions(fit.logits[: len(labels)])).sum())
    if errors < max(FEWEST_MENDED, DOUBTFUL_ERRORS * len(labels)):
        return fit
    pixels = as_pixels(members[:RETRIED_FILES])
    own = float(pixels.mean()), float(pixels.std()) + 1e-6
    normalisations = USUAL_NORMALISATIONS | {"--mean {:.2g} --std {:.2g}".format(*own): own}
    left = {}
    for flags, (mean, std) in normalisations.items():
        logits = outputs(model.target.model, model.denormalised((pixels - mean) / std))
        left[flags] = (predictions(logits) != labels).sum()
    best = min(left, key=left.__getitem__)
    if errors - left[best] < max(FEWEST_MENDED, MENDED_SHARE * errors):
        return fit
    misfit = (
        f"The model gets {fit.accuracy:.0%} of its training files right, and clearly more with "
        f"{best}. So it was likely misread: check --mean and --std."
    )
    return replace(fit, misfit=misfit, underfit=None)
