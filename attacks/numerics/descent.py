"""The optimisation loop that the attacks share. It never waits for the device."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

DECAY_SHARE = 1 / 3  # the last part of a run, over which the step falls to nothing


def annealed(ends: tuple[float, float], time: float) -> float:
    """A value that goes from the first end to the second by equal ratios, as `time` goes 0 to 1."""
    return float(ends[0] * (ends[1] / ends[0]) ** time)


def add_fading_noise(variable: Tensor, size: float | Tensor, time: float) -> None:
    """Add noise of this size in place, which frees stuck candidates. It ends when `time` is 1."""
    if time < 1:
        variable.data += (1 - time) * size * torch.randn_like(variable)


def minimise(
    loss: Callable[[int], Tensor],
    variables: Sequence[tuple[Tensor, float]],
    steps: Iterable[int],
    count: int,
    project: Callable[[], object] = lambda: None,
) -> None:
    """Adam on `loss(step)`, in place. `variables` pairs each tensor with its step size.

    `steps` yields 0 … count − 1, and `project` restores the constraints after each.
    """
    tensors = [tensor.requires_grad_() for tensor, _ in variables]
    groups = [{"params": [tensor]} for tensor in tensors]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
    for step in steps:
        share = min(1, 0.02 + (1 - step / count) / DECAY_SHARE)
        for group, (_, rate) in zip(optimizer.param_groups, variables, strict=True):
            group["lr"] = rate * share
        optimizer.zero_grad()
        with torch.enable_grad():
            loss(step).backward(inputs=tensors)
        for tensor in tensors:  # one overflow would otherwise turn every later step into NaN
            if tensor.grad is not None:
                tensor.grad.nan_to_num_(0, 0, 0)
        optimizer.step()
        with torch.no_grad():
            project()
    for tensor in tensors:
        tensor.requires_grad_(False)
