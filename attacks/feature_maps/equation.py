"""A convolution's change is ΔW = Σ δ · patchᵀ over images and places: linear in either factor."""

import torch
from torch import Tensor

from attacks.feature_maps.layers import MapLayer, Reader
from attacks.numerics.products import identity

MAP_RIDGE = 0.03
MAP_THRESHOLD = 0.2  # in root mean squares of a channel: less counts as zero
ADMM_ROUNDS = 4
UNEVEN_SHARE = 0.5  # of Adam's second moment, which is not a row's scale times a column's
FITTED_SHARE = 0.3  # of it, which is the square of the fitted change itself


def channel_sizes(change: Tensor) -> Tensor:
    """Each input channel's size, (C, 1, 1), with a floor under the rare ones."""
    sizes = change.square().mean((0, 2, 3)).sqrt()
    return (sizes + 0.3 * sizes.mean())[:, None, None]


def row_sizes(change: Tensor) -> Tensor:
    """Each output channel's norm, (outputs, 1, 1), with a floor under the small ones."""
    sizes = change.flatten(1).norm(dim=1)
    return (sizes + 0.1 * sizes.mean())[:, None, None]


def as_rows(maps: Tensor) -> Tensor:
    """Maps (n, C, H, W) as one row for each place, (n·H·W, C)."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def _as_maps(rows: Tensor, shape: torch.Size) -> Tensor:
    """The inverse of `as_rows`, for maps of this shape (C, H, W)."""
    return rows.reshape(-1, *shape[1:], shape[0]).permute(0, 3, 1, 2)


def _ridged(gram: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The Cholesky factor of the matrix plus a ridge, and that ridge."""
    ridge = share * gram.diagonal().mean() + 1e-30
    return torch.linalg.cholesky_ex(gram + ridge * identity(gram)).L, ridge


def solve_deltas(
    reader: Reader, change: Tensor, maps: Tensor, guess: Tensor, pull: float
) -> Tensor:
    """The δ (n, *reader.shape) that best explains the change with these maps (n, C, H, W).

    `pull` says how strongly it is drawn towards `guess`.
    """
    sizes = channel_sizes(change)
    patches = reader.patches(maps / sizes)
    rows = as_rows(guess)
    gram = patches @ patches.T
    missing = patches @ (change / sizes).flatten(1).T - gram @ rows
    return _as_maps(rows + torch.cholesky_solve(missing, _ridged(gram, pull)[0]), reader.shape)


def _design(reader: Reader, deltas: Tensor, shape: torch.Size) -> Tensor:
    """The matrix that takes one channel's maps to its part of the change, (n·places, rows·taps)."""
    places = shape[1] * shape[2]
    numbers = torch.arange(1, places + 1.0, device=deltas.device).view(1, 1, *shape[1:])
    read = reader.patches(numbers).long()  # 0 stands for the padding
    design = deltas.new_zeros(len(deltas), places + 1, read.shape[1], deltas.shape[1])
    taps = torch.arange(read.shape[1], device=read.device)
    design[:, read, taps] = deltas.flatten(2).transpose(1, 2)[:, :, None]
    return design[:, 1:].transpose(2, 3).flatten(2).flatten(0, 1)


def solve_maps(
    layer: MapLayer, changes: list[Tensor], deltas: list[Tensor], start: Tensor
) -> Tensor:
    """Sparse, non-negative maps (n, C, H, W) that explain the readers' changes with these δ.

    Every channel has the same matrix, so one factorisation serves all.
    """
    designs, goals = [], []
    for reader, change, delta in zip(layer.readers, changes, deltas, strict=True):
        sizes = row_sizes(change)
        designs.append(_design(reader, delta / sizes, layer.shape))
        goals.append((change / sizes[..., None]).permute(0, 2, 3, 1).flatten(0, 2))
    design = torch.cat(designs, 1)
    strength = design.view(len(start), -1).norm(dim=1).clamp(min=1e-30)
    strength = strength.repeat_interleave(len(design) // len(start))[:, None]
    design /= strength
    factor, ridge = _ridged(design @ design.T, MAP_RIDGE)
    goal = design @ torch.cat(goals)
    kept = as_rows(start) * strength
    excess = torch.zeros_like(kept)
    for _ in range(ADMM_ROUNDS):
        free = torch.cholesky_solve(goal + ridge * (kept - excess), factor)
        kept = (free + excess - MAP_THRESHOLD * free.square().mean(0).sqrt()).relu()
        excess += free - kept
    return _as_maps(kept / strength, layer.shape)


def undo_adam_scaling(reader: Reader, maps: Tensor, deltas: Tensor, trusted: bool) -> Tensor:
    """The change as SGD would have made it, by an estimate of Adam's second moment.

    The estimate comes from these maps and δ. `trusted` says that they already fit the change.
    """
    patches = reader.patches(maps)
    rows = as_rows(deltas)
    moment = rows.square().T @ patches.square()
    fitted = rows.T @ patches
    even = moment.mean(1, keepdim=True) * moment.mean(0) / moment.mean().clamp(min=1e-30)
    moment = even.lerp(moment, UNEVEN_SHARE).lerp(fitted.square(), FITTED_SHARE if trusted else 0.0)
    change = reader.change.flatten(1) * (moment + 1e-3 * moment.mean()).sqrt()
    return (change * (fitted.norm() / change.norm().clamp(min=1e-30))).view_as(reader.change)
