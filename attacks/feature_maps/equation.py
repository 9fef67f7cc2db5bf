"""A convolution's change is ΔW = Σ δ · patchᵀ over images and places: linear in either factor."""

import torch
from torch import Tensor

from attacks.feature_maps.layers import MapLayer, Reader
from attacks.numerics.products import identity

MAP_RIDGE, SPARSITY, ROUNDS = 0.03, 0.2, 4  # of the solve for the maps
# Adam's second moment: the part that is not a row's scale times a column's; the fit's own square.
UNEVEN, OWN = 0.5, 0.3


def channel_sizes(change: Tensor) -> Tensor:
    """Each input channel's size, (C, 1, 1), with a floor under the rare ones."""
    sizes = change.square().mean((0, 2, 3)).sqrt()
    return (sizes + 0.3 * sizes.mean())[:, None, None]


def row_sizes(change: Tensor) -> Tensor:
    sizes = change.flatten(1).norm(dim=1)
    return (sizes + 0.1 * sizes.mean())[:, None, None]


def as_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def _as_maps(rows: Tensor, shape: torch.Size) -> Tensor:
    return rows.reshape(-1, *shape[1:], shape[0]).permute(0, 3, 1, 2)


def _ridged(gram: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The Cholesky factor of the matrix plus a ridge, and that ridge."""
    ridge = share * gram.diagonal().mean() + 1e-30
    return torch.linalg.cholesky_ex(gram + ridge * identity(gram)).L, ridge


def solve_deltas(
    reader: Reader, change: Tensor, maps: Tensor, guess: Tensor, pull: float
) -> Tensor:
    """The δ that best explains the change with these maps, drawn towards `guess`."""
    sizes = channel_sizes(change)
    patches, rows = reader.patches(maps / sizes), as_rows(guess)
    gram = patches @ patches.T
    missing = patches @ (change / sizes).flatten(1).T - gram @ rows
    return _as_maps(rows + torch.cholesky_solve(missing, _ridged(gram, pull)[0]), reader.shape)


def _design(reader: Reader, deltas: Tensor, shape: torch.Size) -> Tensor:
    """What each place of each map multiplies in each (row, tap) of the change."""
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
    """Sparse, non-negative maps that explain the changes. Every channel has the same matrix."""
    designs, goals = [], []
    for reader, change, delta in zip(layer.readers, changes, deltas, strict=True):
        sizes = row_sizes(change)
        designs.append(_design(reader, delta / sizes, layer.shape))
        goals.append((change / sizes[..., None]).permute(0, 2, 3, 1).flatten(0, 2))
    design = torch.cat(designs, 1)
    strength = design.view(len(start), -1).norm(dim=1).clamp(min=1e-30)
    strength = strength.repeat_interleave(len(design) // len(start))[:, None]
    design /= strength
    (factor, ridge), goal = _ridged(design @ design.T, MAP_RIDGE), design @ torch.cat(goals)
    kept = as_rows(start) * strength
    excess = torch.zeros_like(kept)
    for _ in range(ROUNDS):  # of ADMM
        free = torch.cholesky_solve(goal + ridge * (kept - excess), factor)
        kept = (free + excess - SPARSITY * free.square().mean(0).sqrt()).relu()
        excess += free - kept
    return _as_maps(kept / strength, layer.shape)


def without_adam(reader: Reader, maps: Tensor, deltas: Tensor, trusted: bool) -> Tensor:
    """The change, times the root of the second moment that these factors would give Adam."""
    patches, rows = reader.patches(maps), as_rows(deltas)
    moment, fitted = rows.square().T @ patches.square(), rows.T @ patches
    even = moment.mean(1, keepdim=True) * moment.mean(0) / moment.mean().clamp(min=1e-30)
    moment = even.lerp(moment, UNEVEN).lerp(fitted.square(), OWN * trusted)
    change = reader.change.flatten(1) * (moment + 1e-3 * moment.mean()).sqrt()
    return (change * (fitted.norm() / change.norm().clamp(min=1e-30))).view_as(reader.change)
