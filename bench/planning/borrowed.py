"""Whether a grid's dataset may lend its controls to a checkpoint that has no `control_data`."""

import numpy as np

from bench.datasets.arrays import batches
from bench.datasets.fitting import fitted_array
from bench.datasets.split import load_pool
from bench.datasets.stack import Pixels
from bench.errors import InputError
from bench.planning.plan import Setting

LEAST_SHARE_HELD = 0.9  # of the training files: so many in a dataset show that it is their source
SAME_IMAGE = 0.995  # a file's correlation with its original, which may have been resized otherwise
SIDE = 12  # images are compared at this size, in grey


def _unit_rows(images: Pixels) -> np.ndarray:
    """Return a row for each image, such that their dot products are correlations."""
    small = (fitted_array(batch, (batch.shape[1], SIDE, SIDE), "crop") for batch in batches(images))
    rows = np.concatenate([each.mean(1).reshape(len(each), -1) for each in small])
    rows -= rows.mean(1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def check_borrowed_controls(setting: Setting) -> None:
    """Refuse a dataset that the checkpoint's training files do not come from.

    Any picture of the right kind beats controls of another source, and would count as a leak.
    """
    dataset = _unit_rows(load_pool(setting.dataset.component.instance()).inputs)
    files = _unit_rows(setting.split.members().stored)
    held = np.array([(dataset @ file).max() > SAME_IMAGE for file in files])
    if held.mean() < LEAST_SHARE_HELD:
        raise InputError(
            f"victim {setting.victim.label!r} needs control_data: images from the same source as "
            f"its training files, which it never saw. The dataset {setting.dataset.label!r} may "
            f"be of another source, since it holds only {held.sum()} of those {len(held)} files"
        )
