"""From a layer's features back to images."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.interface import Target
from attacks.network.gates import SurrogateGates, scale_free_gate
from attacks.network.structure import DenseLayer, typical_input
from attacks.numerics.descent import minimise
from attacks.priors.canvas import Canvas
from attacks.priors.edges import Clutter, TotalVariation

PIXEL_STEP = 0.1
CANVAS_STEP = 0.08  # in logits of the pixels
PLAIN_PRIOR = 0.3 * Clutter()  # against the log of the mismatch
SMOOTH_PRIOR = 0.3 * TotalVariation()  # against the mismatch: more washes the contrast out
MOST_PIXELS_AT_FULL_STEPS = 64 * 64
SHARPNESS = 8.0  # of the gates: softer ones steady the gradient, and bias it


def random_images(target: Target, count: int) -> Tensor:
    """(count, C, H, W): the typical input, with a little noise."""
    center = typical_input(target)
    return (center + 0.1 * torch.randn(count, *center.shape, device=target.device)).clamp(0, 1)


def affordable_steps(target: Target, steps: int) -> int:
    """The steps, cut down for a large image: embeddings say too little of one to repay them."""
    return max(
        1, round(steps * min(1, MOST_PIXELS_AT_FULL_STEPS / math.prod(target.input_shape[1:])) ** 2)
    )


def invert(target: Target, dense: DenseLayer, features: Tensor, steps: int) -> Tensor:
    """Images (m, C, H, W) whose features point the way of these (m, d). It suits a few layers."""
    goal = F.normalize(features)
    x = random_images(target, len(features))

    def loss(_: int) -> Tensor:
        h = dense.features(x)
        mismatch = 1.001 - (h * goal).sum(1) / h.norm(dim=1).clamp(min=1e-12)
        return (mismatch.log() + PLAIN_PRIOR(x)).sum()

    minimise(loss, [(x, PIXEL_STEP)], target.steps(steps), steps, lambda: x.clamp_(0, 1))
    return x


def invert_on_canvas(target: Target, dense: DenseLayer, features: Tensor, steps: int) -> Tensor:
    """The same for a deep network, with the images held to a photograph's spectrum."""
    white = torch.randn(len(features), *target.input_shape, device=target.device)
    canvas = Canvas(CANVAS_STEP / 2 * white)

    def loss(_: int) -> Tensor:
        x = canvas.images()
        with SurrogateGates(partial(scale_free_gate, sharpness=SHARPNESS)):
            likeness = F.cosine_similarity(dense.features(x), features)
        return (SMOOTH_PRIOR(x) - likeness).sum()

    minimise(loss, [(canvas.white, CANVAS_STEP)], target.steps(steps), steps)
    return canvas.images()
