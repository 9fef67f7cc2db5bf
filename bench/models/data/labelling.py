"""Whether the model fits the owner's labels. If it does not, we have misread one or the other."""

from collections.abc import Callable

import numpy as np

from bench.datasets.labels import task_of
from bench.models.data.classes import class_of_each, fit_classes
from bench.models.data.fit import LabelFit
from bench.models.data.normalisations import with_normalisation_checked
from bench.models.data.owner_data import Images
from bench.models.data.rows import fit_numbers, fit_several_labels
from bench.models.loading import LoadedModel
from bench.scoring.outputs import outputs


def fit_labels(
    model: LoadedModel, members: Images, controls: Images, tick: Callable[[], object] = lambda: None
) -> LabelFit:
    """Run the model on both sets, and compare its outputs with their labels.

    Unless both sets have labels that fit, both get the model's own, and so are treated alike.
    """
    sets = members.pixels, controls.pixels
    logits = np.concatenate([outputs(model.target.model, pixels, tick) for pixels in sets])
    match task_of(members.classes, model.outputs, model.task):
        case "regression":
            return fit_numbers(logits, members.classes, controls.classes)
        case "multi-label":
            return fit_several_labels(logits, members.classes, controls.classes, model.class_names)
    given, others = class_of_each(members.classes), class_of_each(controls.classes)
    fit = fit_classes(model, logits, len(members), given, others)
    return with_normalisation_checked(fit, model, members.pixels)
