"""Running a model on many samples."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from bench.datasets.arrays import batches
from bench.datasets.stack import Pixels

MOST_AT_ONCE = 64  # samples: a model may enlarge them


def on_device(model: nn.Module | None, inputs: Pixels) -> Iterator[Tensor]:
    """Yield the inputs in small batches, on the model's device."""
    device = next(model.parameters()).device if model else "cpu"
    for each in batches(inputs):
        yield from torch.tensor(each, device=device).split(MOST_AT_ONCE)


@torch.no_grad()
def outputs(
    model: nn.Module, inputs: Pixels, tick: Callable[[], object] = lambda: None
) -> np.ndarray:
    """Compute the model's outputs, a batch at a time."""
    parts = []
    for batch in on_device(model, inputs):
        parts.append(model(batch))
        tick()
    return torch.cat(parts).cpu().numpy()
