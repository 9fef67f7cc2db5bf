"""Moving images on a canvas until they have the maps that were read, and fit the changes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.equation.margins import predicted
from attacks.interface import Reconstruction, Target
from attacks.network.tuning import Tuning
from attacks.numerics.descent import minimise
from attacks.priors.prior import Prior
from attacks.priors.spectrum import Canvas
from attacks.stages.fit_equations import Equations
from attacks.stages.invert_maps import SoftNetwork, by_parts, likeness, parts
from attacks.stages.separate import blurred
from attacks.stages.walk import Reading

MATCHING_STEP, FITTING_STEP, KEEP_EVERY = 0.08, 0.09, 20
SPECTRUM = 0.7  # a steeper canvas leaves the detail too little time
UPPER_MAP = 0.25  # its weight against that of the lowest map
# The prior's weight while matching and while fitting, at that side. A smaller image has more edge
# in each pixel, and would be flattened by as much.
SMOOTHING, SIDE = (5.0, 20.0), 224
BLUR = 0.4  # in places of the first maps: detail that no equation confirms is mostly made up


class Painting:
    def __init__(
        self, target: Target, tuning: Tuning, readings: list[Reading], agreement: Tensor
    ) -> None:
        self.target, self.agreement, count = target, agreement, len(agreement)
        white = torch.randn(count, *target.input_shape, device=agreement.device)
        self.canvas, self.soft = (
            Canvas(0.02 * white, SPECTRUM),
            SoftNetwork(tuning.network, tuning.probes),
        )
        self.parts, self.read = (
            parts(count, tuning.layers[0]),
            [each.layer for each in readings[:-3:-1]],
        )
        self.judges = [likeness(each, tuning.adaptive) for each in readings[:-3:-1]]
        self.shares = F.normalize(
            white.new_tensor([1, 1 if tuning.adaptive else UPPER_MAP][: len(self.read)]), 1, 0
        )
        self.size = target.input_shape[1] / SIDE
        self.stride = target.input_shape[1] / tuning.layers[0].shape[1]
        self.facts = {
            "images": count,
            "runs": 2,
            "adam": tuning.adaptive,
            "batch statistics": tuning.centred,
        }

    def cosines(self, maps: list[Tensor], part: slice) -> Tensor:
        return torch.stack(
            [judge(each, part) for judge, each in zip(self.judges, maps, strict=False)]
        )

    def mismatch(self, maps: list[Tensor], part: slice) -> Tensor:
        return (self.shares @ (1.001 - self.cosines(maps, part)).log()).sum()

    @torch.no_grad()
    def result(self, doubt: float = 0.0) -> Reconstruction:
        images = self.canvas.images()
        fits = [self.cosines(self.soft.maps(images[part], self.read), part) for part in self.parts]
        sure, order = (torch.cat(fits, 1).amax(0).clamp(0, 1) * self.agreement).sort(
            descending=True
        )
        kept = slice(self.target.max_candidates)
        images = blurred(images[order[kept]], max(0.1, BLUR * doubt * self.stride))
        labels = predicted(self.target.model(images))
        return Reconstruction(images, labels, diagnostics=self.facts, confidence=sure[kept])

    def descend(self, loss: Callable[[int], Tensor], rate: float, steps: int, *span: float) -> None:
        def kept(step: int) -> Tensor:
            if step % KEEP_EVERY == KEEP_EVERY - 1:
                self.target.keep(self.result())
            return loss(step)

        minimise(kept, [(self.canvas.white, rate)], self.target.steps(steps, *span), steps)

    def price(self, prior: Prior) -> Tensor:
        """Before the sigmoid, or a prior would darken the images to flatten them."""
        return prior(0.5 + self.canvas.logits() / 4).sum()

    def match(self, prior: Prior, steps: int) -> None:
        def part_loss(x: Tensor, part: slice) -> Tensor:
            return self.mismatch(self.soft.maps(x, self.read), part)

        def loss(step: int) -> Tensor:
            # The prior starts from nothing, or it would hold the images at their flat start.
            price = min(1, 2 * step / steps) * SMOOTHING[0] * self.size**0.5 * self.price(prior)
            return by_parts(self.canvas.images(), self.parts, part_loss) + price

        self.descend(loss, MATCHING_STEP, steps, 0.15, 0.35)

    def fit(self, equations: Equations, prior: Prior, steps: int) -> None:
        def part_loss(x: Tensor, part: slice) -> Tensor:
            maps = self.soft.maps(x, self.read + equations.layers)
            return self.mismatch(maps, part) + equations.loss(maps[len(self.read) :], part)

        def loss(step: int) -> Tensor:
            images = self.canvas.images()
            equations.begin_step(images.detach(), self.parts, step)
            return by_parts(images, self.parts, part_loss) + SMOOTHING[1] * self.size * self.price(
                prior
            )

        self.descend(loss, FITTING_STEP, steps, 0.35, 1)
