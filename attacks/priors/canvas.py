"""A parametrisation of images that favours the spectrum of a photograph."""

import torch
from torch import Tensor

SATURATION = 0.4  # of a canvas's colours, against its brightness


def _gain(images: Tensor, power: float) -> Tensor:
    """The filter 1 / f^power for images of this size, with a mean square of 1."""
    height, width = images.shape[2:]
    down = torch.fft.fftfreq(height, device=images.device)
    across = torch.fft.rfftfreq(width, device=images.device)
    gain = down[:, None].hypot(across).clamp(min=1 / max(height, width)) ** -power
    return gain / gain.square().mean().sqrt()


def pink(white: Tensor, power: float) -> Tensor:
    """White noise (m, C, H, W) filtered to a spectrum of 1 / f^power, with muted colours."""
    filtered = torch.fft.irfft2(torch.fft.rfft2(white) * _gain(white, power), white.shape[2:])
    return torch.lerp(filtered.mean(1, keepdim=True), filtered, SATURATION)


class Canvas:
    """Images drawn from `white` noise filtered to a photograph's 1/f spectrum.

    Descent on `white` moves the coarse shapes first. On plain pixels it finds only noise. A `power`
    of f under 1 lets the detail move sooner.
    """

    def __init__(self, white: Tensor, power: float = 1.0) -> None:
        self.white, self.power = white, power

    def add(self, logits: Tensor) -> None:
        """Change `white` so that the logits rise by these (m, C, H, W)."""
        vivid = torch.lerp(logits.mean(1, keepdim=True), logits, 1 / SATURATION)
        spectrum = torch.fft.rfft2(vivid) / _gain(logits, self.power)
        self.white += torch.fft.irfft2(spectrum, logits.shape[2:])

    def logits(self) -> Tensor:
        """The images before their sigmoid, (m, C, H, W)."""
        return pink(self.white, self.power)

    def images(self) -> Tensor:
        """The images (m, C, H, W), between 0 and 1."""
        return self.logits().sigmoid()
