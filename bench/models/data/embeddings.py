"""A model that gives an embedding for each image, and no classes: a backbone without its head."""

import contextlib

import numpy as np
import torch
from torch import nn

from bench.models.data.fit import LabelFit
from bench.models.loading import LoadedModel

WIDTH_STEP = 16  # an embedding's width is a multiple of this, and a number of classes seldom is
LEAST_WIDTH = 32


@torch.no_grad()
def _ends_in_a_head(model: LoadedModel) -> bool:
    """Whether the last layer with weights gives just one value for each of the outputs."""
    network, sizes = model.target.model, []
    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hook = layer.register_forward_hook(lambda m, i, out: sizes.append(out.numel()))
                hooks.enter_context(hook)
        network(torch.zeros(1, *model.target.input_shape, device=model.target.device))
    return not sizes or sizes[-1] == model.outputs


def gives_embeddings(model: LoadedModel, outputs: np.ndarray, given: list[str]) -> bool:
    """Whether outputs that no usual numbering fits are embeddings.

    They are if they have length 1, come from no head, or far outnumber the `given` classes.
    """
    width, classes = model.outputs, len(set(given))
    if model.class_names or width < LEAST_WIDTH or width % WIDTH_STEP or classes == width:
        return False
    normalised = np.allclose(np.linalg.norm(outputs, axis=1), 1, atol=1e-2)
    return normalised or 1 < classes <= width // 2 or not _ends_in_a_head(model)


def fit_embeddings(outputs: np.ndarray, given: list[str], others: list[str]) -> LabelFit:
    """Label each file with the mean embedding of its class, towards which training drew it.

    The mean is over both sets, so that it favours neither.
    """
    both = given + others if given and others else ["all"] * len(outputs)
    names, strata = np.unique(both, return_inverse=True)
    centres = np.stack([outputs[strata == number].mean(0) for number in range(len(names))])
    notes = [
        f"Its {outputs.shape[1]} outputs were taken for an embedding. Exposure uses each file's "
        "distance from the mean of its class."
    ]
    class_names = dict(enumerate(names.tolist()))
    return LabelFit(
        outputs, centres[strata], notes, task="embedding", class_names=class_names, strata=strata
    )
