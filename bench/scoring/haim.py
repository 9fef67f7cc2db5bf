"""The scoring of Haim et al., kept for comparison with papers. It cannot rank attacks."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.datasets.arrays import batches, mean_image
from bench.datasets.stack import Pixels


def _thumbnails(centred: Tensor) -> Tensor:
    """Return half-size copies, each channel standardised, as rows."""
    small = F.interpolate(centred, scale_factor=0.5, mode="bicubic").flatten(2)
    return F.normalize(small - small.mean(2, keepdim=True), dim=2).flatten(1)


def _ssim_3x3(a: Tensor, b: Tensor) -> Tensor:
    """Compute SSIM under a Gaussian window of σ = 1.5 cut to 3×3, with reflected borders."""
    line = torch.exp(-torch.tensor([1.0, 0.0, 1.0]) / (2 * 1.5**2))
    window = (line[:, None] * line / line.sum() ** 2).expand(a.shape[1], 1, 3, 3)

    def local(x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, (1, 1, 1, 1), mode="reflect"), window, groups=x.shape[1])

    mean_a, mean_b = local(a), local(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local(a * b) - product) + 0.03**2) / (
        local(a * a + b * b) - squares + 0.03**2
    )
    return (light * structure).mean((1, 2, 3))


def haim_ssim(images: Pixels, candidates: np.ndarray) -> np.ndarray:
    """Score each image against its nearest candidate, stretched to [0, 1], shared or not."""
    if not len(candidates):
        return np.zeros(len(images))
    mean, guesses = torch.tensor(mean_image(images)), torch.tensor(candidates.copy())
    thumbnails, scores = _thumbnails(guesses - mean), []
    guesses = guesses - guesses.amin((1, 2, 3), keepdim=True)
    stretched = guesses / guesses.amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    for batch in map(torch.tensor, batches(images)):
        nearest = (_thumbnails(batch - mean) @ thumbnails.T).argmax(1)
        scores.append(_ssim_3x3(batch, stretched[nearest]))
    return torch.cat(scores).double().numpy()
