"""The maps of a few images: those whose every patch lies in one convolution's row space.

Neighbouring patches overlap, so few maps can. They are the leading eigenvectors of one operator,
and the gap after them gives the number of training images.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.feature_maps.equation import channel_sizes, row_sizes
from attacks.feature_maps.layers import MapLayer, Reader, capacity
from attacks.priors.unmixing import unmix_features

MOST_IMAGES = 120
SPARE_VECTORS = 4  # sought beyond the most images, so that the gap shows
KRYLOV_BLOCKS = 9
NOISE_SHARE = 0.125  # of the directions, whose strength is taken for noise
UNMIXING_STEPS = 300
CLEAR_GAP = 1.6  # a ratio of eigenvalues that always counts as a gap
ROOMY_SHARE = 0.25  # a smaller gap counts if the maps fill no more of the row space than this
LEAST_EXPLAINED = 0.4  # of the change, since a few common shapes stand out among many images too


def undo_tap_scaling(reader: Reader) -> Tensor:
    """The change, with each tap times the root of the places it reads, which Adam divided out."""
    counts = reader.patches(reader.change.new_ones(1, 1, *reader.shape[1:])).sum(0)
    return reader.change * counts.sqrt().view(reader.change.shape[2:])


def _leading(operator: Callable[[Tensor], Tensor], start: Tensor) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues, and their vectors as rows, from a block Krylov space."""
    count, size = start.shape
    whole = size <= KRYLOV_BLOCKS * count
    basis = (
        torch.eye(size, device=start.device) if whole else torch.linalg.qr(operator(start).T).Q.T
    )
    images = operator(basis)
    for _ in range(0 if whole else KRYLOV_BLOCKS - 1):
        block = images[-count:]
        for _ in range(2):
            block = torch.linalg.qr((block - block @ basis.T @ basis).T).Q.T
        basis = torch.cat([basis, block])
        images = torch.cat([images, operator(block)])
    values, mixes = torch.linalg.eigh(basis @ images.T)
    return values.flip(0)[:count], mixes.flip(1)[:, :count].T @ basis


def _explained(change: Tensor, patches: Tensor) -> Tensor:
    """The share of the change that lies along these patches."""
    return (change.flatten(1) @ torch.linalg.qr(patches.T).Q).square().sum() / change.square().sum()


def maps_from_row_space(
    layer: MapLayer, change: Tensor, batch_statistics: bool
) -> tuple[Tensor, Tensor] | None:
    """The maps (n, C, H, W) and how well two unmixings agree (n,); or None if no gap shows.

    Each map's scale is unknown. With `batch_statistics` δ sums to 0, so the row space holds the
    patches less their mean.
    """
    reader, conv = layer.readers[0], layer.readers[0].conv
    change = change / row_sizes(change)[..., None]
    sizes = channel_sizes(change)
    rows = (change / sizes).flatten(1)
    energy, axes = torch.linalg.eigh((rows @ rows.T).double())
    floor = energy[int(NOISE_SHARE * len(energy))].clamp(min=1e-7 * energy[-1])
    rows = (axes * (energy.clamp(min=0) + floor).rsqrt()).T.to(rows) @ rows

    def fold(patches: Tensor) -> Tensor:
        return F.fold(patches, layer.shape[1:], conv.kernel_size, conv.dilation, conv.padding)

    cover = fold(reader.patches(rows.new_ones(1, 1, *layer.shape[1:])).T[None]).sqrt()

    def inside(flat: Tensor) -> Tensor:
        """The operator: project each map's patches onto the row space, and fold them back."""
        patches = reader.patches(flat.view(-1, *layer.shape) / cover)
        patches = patches.view(len(flat), reader.places, -1)
        shared = patches.mean(1, keepdim=True) if batch_statistics and reader.places > 1 else 0.0
        kept = (patches - shared) @ rows.T @ rows + shared
        return (fold(kept.transpose(1, 2)) / cover).flatten(1)

    sought = min(MOST_IMAGES, int(capacity(layer))) + SPARE_VECTORS
    values, vectors = _leading(inside, torch.randn(sought, layer.shape.numel(), device=rows.device))
    gaps = (1 - values).clamp(min=1e-6).log().diff()[1:]
    count = int(gaps.argmax()) + 2
    roomy = 2 < count <= ROOMY_SHARE * capacity(layer)
    if not roomy and gaps.max().exp() < CLEAR_GAP:
        return None
    basis = torch.linalg.qr((vectors[:count].view(-1, *layer.shape) / cover).flatten(1).T).Q.T
    sources, again = (unmix_features(basis, count, UNMIXING_STEPS) for _ in range(2))
    maps = sources.view(-1, *layer.shape).relu()
    if _explained(change / sizes, reader.patches(maps)) < LEAST_EXPLAINED:
        return None
    return maps * sizes, (sources @ again.T).amax(1)
