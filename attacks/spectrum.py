"""A row space of images under heavy noise: images are smooth, and the initialisation is white."""

import math

import torch
from scipy.fft import dct
from torch import Tensor

from attacks.rowspace import RowSpace, row_space

LOW_SHARE = 0.1  # of the frequencies: they hold most of an image, and that share of the noise
CHROMA = (1.0, 12.0, 40.0)  # how much weaker than brightness each colour axis usually is
NOISY = 0.05  # a noise floor above this share of the top singular value is worth filtering
BANDS_PER_E_FOLD = 3


def _cosines(weight: Tensor, shape: tuple[int, ...], inverse: bool = False) -> Tensor:
    """Each row's orthonormal cosine transform, over colours and both axes."""
    axes = [torch.tensor(dct(torch.eye(size).numpy(), axis=0, norm="ortho")).to(weight) for size in shape]
    c, h, w = (axis.T if inverse else axis for axis in axes)
    return torch.einsum("nchw,ac->nahw", h @ weight.view(-1, *shape) @ w.T, c).flatten(1)


def _smooth_first(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The cosine coefficients, in order of their usual strength."""
    channels, height, width = shape
    colour = torch.tensor(CHROMA) if channels == 3 else torch.ones(channels)
    squared = torch.linspace(0, 1, height)[:, None] ** 2 + torch.linspace(0, 1, width) ** 2
    weakness = colour[:, None, None] * (squared + 1 / (height * width))
    return weakness.flatten().argsort(stable=True).to(device)


def image_row_space(weight: Tensor, shape: tuple[int, ...], most: int) -> RowSpace:
    """`row_space`, looking among low frequencies and Wiener-filtering if the noise is heavy."""
    plain = row_space(weight, most)
    low = int(LOW_SHARE * weight.shape[1])
    if (plain.rank and plain.floor < NOISY * plain.strength[0]) or low < 32:
        return plain
    order = _smooth_first(shape, weight.device)
    spectrum = _cosines(weight, shape)[:, order]
    smooth = row_space(spectrum[:, :low], most)
    if smooth.rank <= plain.rank:
        return plain
    neurons = smooth.reduced / smooth.strength
    mixtures = neurons.T @ spectrum
    rows, columns = weight.shape
    noise = (plain.floor / (math.sqrt(rows - plain.rank) + math.sqrt(columns - plain.rank))) ** 2

    # The images' power by frequency band, measured on the stronger half of the mixtures.
    strong = mixtures[: max(1, smooth.rank // 2)].square()
    power = ((strong - noise) / strong.sum(1, keepdim=True)).mean(0)
    band = (torch.arange(1, columns + 1, device=weight.device).log() * BANDS_PER_E_FOLD).long()
    power = (band.bincount(power) / band.bincount().clamp(min=1))[band].clamp(min=1e-7)
    energy = (mixtures[:, :low].square().sum(1) - low * noise).clamp(min=20 * noise)
    signal = energy[:, None] * power / power[:low].sum()

    filtered = (mixtures * signal / (signal + noise))[:, order.argsort()]
    left, strength, basis = torch.linalg.svd(_cosines(filtered, shape, True), full_matrices=False)
    return RowSpace(neurons @ left * strength, basis, strength, plain.floor)
