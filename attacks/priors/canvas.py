"""A parametrisation of images that favours the spectrum of a photograph."""

import torch
from torch import Tensor

SATURATION = 0.4  # of a canvas's colours, against its brightness


class Canvas:
    """Images drawn from `white` noise filtered to a photograph's 1/f spectrum.

    Descent on `white` moves the coarse shapes first. On plain pixels it finds only noise. A `power`
    of f under 1 lets the detail move sooner.
    """

    def __init__(self, white: Tensor, power: float = 1.0) -> None:
        self.white, (height, width) = white, white.shape[2:]
        down = torch.fft.fftfreq(height, device=white.device)
        across = torch.fft.rfftfreq(width, device=white.device)
        gain = down[:, None].hypot(across).clamp(min=1 / max(height, width)) ** -power
        self._gain = gain / gain.square().mean().sqrt()

    def add(self, logits: Tensor) -> None:
        """Change `white` so that the logits rise by these (m, C, H, W)."""
        pink = torch.lerp(logits.mean(1, keepdim=True), logits, 1 / SATURATION)
        self.white += torch.fft.irfft2(torch.fft.rfft2(pink) / self._gain, pink.shape[2:])

    def logits(self) -> Tensor:
        """The images before their sigmoid, (m, C, H, W)."""
        pink = torch.fft.irfft2(torch.fft.rfft2(self.white) * self._gain, self.white.shape[2:])
        return torch.lerp(pink.mean(1, keepdim=True), pink, SATURATION)

    def images(self) -> Tensor:
        """The images (m, C, H, W), between 0 and 1."""
        return self.logits().sigmoid()
