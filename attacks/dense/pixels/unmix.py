"""Unmixing a row space of pixels, and giving each source a sign and a contrast."""

import math

import torch
from torch import Tensor

from attacks.dense.equation import DenseEquation
from attacks.dense.pixels.space import PixelSpace
from attacks.network.margins import predicted
from attacks.priors.unmixing import unmix_images

BRIGHTEST = 0.95  # where an unmixed image's 99th percentile is put
FULLEST = 1.1  # the highest that the scale read from the bias may put it
SHARPNESS = 5.0


def _percentile_99(rows: Tensor) -> Tensor:
    return rows.kthvalue(math.ceil(0.99 * rows.shape[1]), keepdim=True).values.clamp(min=1e-20)


def _fullness(pixels: PixelSpace, codes: Tensor) -> Tensor:
    """How much of the room between the centre and the bounds each image takes."""
    offsets = codes @ pixels.atoms
    room = torch.where(offsets > 0, 1 - pixels.center, pixels.center).clamp(min=0.05)
    return _percentile_99(offsets.abs() / room)


def unmix_pixels(pixels: PixelSpace, equation: DenseEquation, count: int, steps: int) -> Tensor:
    """`count` images (count, C, H, W) from the row space, each as like a single one as can be.

    Unmixing leaves the sign and the scale open. They come from the mean image if the model
    subtracts it, else from the bias, and else from the equation.
    """
    if pixels.centred_on_an_image:  # and whole images are positive
        atoms = torch.cat([pixels.atoms, pixels.center[None]])
        whole = unmix_images(pixels.shaped(atoms), count, steps) @ atoms
        whole = whole * whole.mean(1, keepdim=True).sign()
        return pixels.shaped(whole * BRIGHTEST / _percentile_99(whole))

    codes = unmix_images(pixels.shaped(pixels.atoms), count, steps)
    if equation.constant is not None:
        # The bias is one more pixel, which is 1 in every image. That gives the sign and the scale.
        ones = (codes @ equation.constant)[:, None]
        codes = codes * ones.sign()
        return pixels.images(codes / (_fullness(pixels, codes) / FULLEST).maximum(ones.abs()))

    codes = torch.cat([codes, -codes])
    codes = codes * BRIGHTEST / _fullness(pixels, codes)
    signal = equation.signal(codes, predicted(equation.logits(codes)), SHARPNESS)
    # A sign that had to be shrunk to fit the bounds is the less likely one.
    plus, minus = (equation.agreement(codes, signal) * codes.norm(dim=1).sqrt()).chunk(2)
    return pixels.images(torch.where((plus > minus)[:, None], codes[:count], codes[count:]))
