"""The three steps from a training set to a score. Only `train` and `score` are given images."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from attacks import Attack, Reconstruction, Target
from bench.datasets.split import Samples
from bench.errors import InputError
from bench.identity import stream
from bench.pipeline.harness import checked
from bench.scoring.cell import Columns, Scored, score_cell
from bench.scoring.outputs import outputs
from victims import TrainedVictim, Victim

DENORMAL = 1e-40
# One seed for every attack. Any function of a cell's small seed would give that seed away, and
# with it the victim's start and the split.
ATTACK_SEED = stream(0, "attack")


@contextlib.contextmanager
def numerics() -> Iterator[None]:
    """Denormal numbers, which are very slow, count as zero, and cuDNN repeats its results."""
    flushing, repeating = not torch.tensor(DENORMAL) * 2, torch.backends.cudnn.deterministic
    torch.set_flush_denormal(True)
    torch.backends.cudnn.deterministic = True
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
        torch.backends.cudnn.deterministic = repeating


@contextlib.contextmanager
def own_generators(device: torch.device | str) -> Iterator[None]:
    """Whatever is seeded or drawn inside, every global generator is as before afterwards."""
    gpus = range(torch.cuda.device_count() if torch.device(device).type == "cuda" else 0)
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@numerics()
def train(victim: Victim, members: Samples, classes: int, seed: int, device: str) -> TrainedVictim:
    if reason := victim.unsuited(members.inputs.shape[1:]):
        raise InputError(f"the victim does not suit the dataset: {reason}")
    images, labels = (torch.tensor(a, device=device) for a in (members.inputs, members.labels))
    with own_generators(device):  # or torch.initial_seed() would name the start to what runs next
        return victim.train(images, labels, classes, stream(seed, "training"))


@contextlib.contextmanager
def seeded(device: torch.device | str) -> Iterator[None]:
    """Inside, every generator has the one seed that all attacks get."""
    with own_generators(device):
        torch.manual_seed(ATTACK_SEED)
        np.random.seed(ATTACK_SEED % 2**32)
        random.seed(ATTACK_SEED)
        yield


@numerics()
def attack(chosen: Attack, target: Target) -> Reconstruction:
    """Seed every generator, attack, and check the result."""
    with seeded(target.device):
        return checked(chosen.reconstruct(target), target)


@numerics()
def logits(model: nn.Module, members: Samples, controls: Samples) -> Columns:
    return {"members": outputs(model, members.stored), "controls": outputs(model, controls.stored)}


@numerics()
def score(
    members: Samples,
    controls: Samples,
    classes: list[int],
    logits: Columns,
    attacked: Columns,
    model: nn.Module | None,
) -> Scored:
    return score_cell(members, controls, classes, logits, attacked, model)
