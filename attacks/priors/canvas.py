"""A parametrisation of images that favours the spectrum of a photograph."""

import torch
from torch import Tensor

SATURATION = 0.4  # of a canvas's colours, against its brightness


class PinkFilter:
    """Gives white noise shaped `like` (m, C, H, W) a spectrum of 1 / f^power, and muted colours."""

    def __init__(self, like: Tensor, power: float) -> None:
        height, width = like.shape[2:]
        down = torch.fft.fftfreq(height, device=like.device)
        across = torch.fft.rfftfreq(width, device=like.device)
        gain = down[:, None].hypot(across).clamp(min=1 / max(height, width)) ** -power
        self._gain = gain / gain.square().mean().sqrt()

    def __call__(self, white: Tensor) -> Tensor:
        pink = torch.fft.irfft2(torch.fft.rfft2(white) * self._gain, white.shape[2:])
        return torch.lerp(pink.mean(1, keepdim=True), pink, SATURATION)

    def inverse(self, pink: Tensor) -> Tensor:
        """The white noise that the filter turns into this."""
        vivid = torch.lerp(pink.mean(1, keepdim=True), pink, 1 / SATURATION)
        white: Tensor = torch.fft.irfft2(torch.fft.rfft2(vivid) / self._gain, pink.shape[2:])
        return white


class Canvas:
    """Images drawn from `white` noise filtered to a photograph's 1/f spectrum.

    Descent on `white` moves the coarse shapes first. On plain pixels it finds only noise. A `power`
    of f under 1 lets the detail move sooner.
    """

    def __init__(self, white: Tensor, power: float = 1.0) -> None:
        self.white, self._pink = white, PinkFilter(white, power)

    def add(self, logits: Tensor) -> None:
        """Change `white` so that the logits rise by these (m, C, H, W)."""
        self.white += self._pink.inverse(logits)

    def logits(self) -> Tensor:
        """The images before their sigmoid, (m, C, H, W)."""
        return self._pink(self.white)

    def images(self) -> Tensor:
        """The images (m, C, H, W), between 0 and 1."""
        return self.logits().sigmoid()
