"""Seeding PyTorch for one piece of work, without a trace in the caller's generators.

`torch.manual_seed` seeds every device, even a GPU that is first used later. Noise that the caller
then drew there, such as DP-SGD's, would follow from our public seed.
"""

import contextlib
import copy
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def _cuda_generators_restored(needed: bool) -> Iterator[None]:
    """Restore every GPU's generator, and start CUDA only if the work needs it."""
    if needed or torch.cuda.is_initialized():
        with torch.random.fork_rng(range(torch.cuda.device_count()), device_type="cuda"):
            yield
        return
    # Until CUDA starts, this holds the seed that its generators will get. It has no public name.
    waiting_seed = copy.copy(torch.cuda._lazy_seed_tracker)
    try:
        yield
    finally:
        torch.cuda._lazy_seed_tracker = waiting_seed


@contextlib.contextmanager
def own_generators(device: torch.device | str) -> Iterator[None]:
    """Restore every global generator after work on `device`, whatever that seeds or draws."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with (
            torch.random.fork_rng(range(torch.mps.device_count()), device_type="mps"),  # CPU too
            _cuda_generators_restored(needed=torch.device(device).type == "cuda"),
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def seeded_torch(seed: int, device: torch.device | str) -> Iterator[None]:
    """Seed PyTorch on the CPU and on that kind of device, and restore it afterwards."""
    with own_generators(device):
        torch.default_generator.manual_seed(seed)
        match torch.device(device).type:
            case "cuda":
                torch.cuda.manual_seed_all(seed)
            case "mps":
                torch.mps.manual_seed(seed)
        yield
