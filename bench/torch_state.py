"""PyTorch's global state, set for a piece of work and put back afterwards."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from bench.identity import stream
from victims.seeding import seeded_torch

# One seed for every attack. Any function of a cell's small seed would give that seed away, and
# with it the victim's start and the split.
ATTACK_SEED = stream(0, "attack")


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Turn on gradients and full precision, even in the caller's `inference_mode` or `autocast`."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextlib.contextmanager
def seeded(device: torch.device | str) -> Iterator[None]:
    """Give work on `device` the one seed that all attacks get, and restore every generator."""
    with seeded_torch(ATTACK_SEED, device):
        np.random.seed(ATTACK_SEED % 2**32)
        random.seed(ATTACK_SEED)
        yield
