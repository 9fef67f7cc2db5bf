"""Moving images on a canvas until they have the maps that were read, and fit the changes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from attacks.feature_maps.fitting.crops import joined_views
from attacks.feature_maps.fitting.equations import Equations
from attacks.feature_maps.fitting.flips import Mirrors
from attacks.feature_maps.fitting.matching import SoftNetwork, by_parts, likeness
from attacks.feature_maps.fitting.sketch import mean_colour, sketches
from attacks.feature_maps.reading.descend import Reading
from attacks.feature_maps.tuning import Tuning
from attacks.interface import Reconstruction, Target
from attacks.network.margins import predicted
from attacks.numerics.blur import blurred
from attacks.numerics.descent import minimise
from attacks.priors.canvas import Canvas
from attacks.priors.edges import TotalVariation

MATCHING_STEP, FITTING_STEP = 0.2, 0.14
MEASURE_EVERY, KEEP_EVERY = 12, 20
SPECTRUM = 0.7  # a steeper canvas leaves the detail too little time
HAZE, NOISE = 2.5, 0.05  # on what the network sees, as matching begins: shapes come before texture
ANCHOR = 4.0  # the weight of the distance from the sketch, while matching
# The prior's weight while matching and while fitting, at that side. A smaller image has more edge
# in each pixel, and would be flattened by as much.
SMOOTHING, SIDE = (10.0, 20.0), 224
MOST_SMOOTHING = 260.0  # of all images together, while fitting: they share the equations' weight
BLUR, MOST_BLUR = 5.5, 2.2  # pixels at that side: detail that no equation confirms is made up


def _price(logits: Tensor) -> Tensor:
    """Before the sigmoid, or a prior would darken the images to flatten them."""
    return TotalVariation()(0.5 + logits / 4).sum()


class Painting:
    def __init__(
        self, target: Target, tuning: Tuning, readings: list[Reading], agreement: Tensor
    ) -> None:
        self.target, self.agreement, count = target, agreement, len(agreement)
        white = torch.randn(count, *target.input_shape, device=agreement.device)
        self.soft = SoftNetwork(tuning.network, tuning.probes, tuning.centred)
        self.parts = self.soft.parts(count, tuning.layers[0])
        self.read = [each.layer for each in readings[:-3:-1]]
        sketch = sketches(self.soft, readings, tuning.layers[0], target.input_shape)
        if tuning.centred:
            sketch += mean_colour(tuning.network, tuning.probes).logit()
        self.canvas = Canvas(0.02 * white, SPECTRUM)
        self.canvas.add(sketch)
        self.coarse = nn.AdaptiveAvgPool2d((self.read[0].shape[1], self.read[0].shape[2]))
        self.sketch = self.coarse(sketch.sigmoid())
        self.judges = [likeness(each, tuning.adaptive) for each in readings[:-3:-1]]
        self.size = target.input_shape[1] / SIDE
        self.mirrors = Mirrors(torch.arange(count, device=white.device))
        self.fits: Tensor | None = None  # to the maps, from before fitting lets go of them
        self.facts: dict[str, int] = {
            "runs": 2,
            "adam": tuning.adaptive,
            "batch statistics": tuning.centred,
        }

    def logits(self) -> Tensor:
        return self.mirrors.tied(self.canvas.logits())

    def pair(self) -> None:
        """Tie mirror images, which the tying so far has only made more alike."""
        self.mirrors = Mirrors.among(self.logits().sigmoid())

    def cosines(self, x: Tensor, part: slice) -> Tensor:
        pairs = zip(self.judges, self.soft.maps(x, self.read), strict=True)
        return torch.stack([judge(maps, part) for judge, maps in pairs])

    def mismatch(self, x: Tensor, part: slice) -> Tensor:
        """Steep at both ends, or the prior would flatten an image whose maps are slow to match."""
        cosines = self.cosines(x, part).clamp(min=-0.1)
        return ((1.001 - cosines) / (0.15 + cosines)).log().mean(0).sum()

    @torch.no_grad()
    def likenesses(self) -> Tensor:
        images = self.logits().sigmoid()
        return torch.cat([self.cosines(images[part], part) for part in self.parts], 1).amax(0)

    @torch.no_grad()
    def result(self, doubt: float | None = None) -> Reconstruction:
        """The pictures so far; or, with the equations' `doubt` at the end, the finished ones."""
        sure = (self.likenesses() if self.fits is None else self.fits).clamp(0, 1) * self.agreement
        blur = max(0.1, min(MOST_BLUR, BLUR * (doubt or 0)) * self.size)
        images, first = blurred(self.logits().sigmoid(), blur), self.mirrors.first
        # The weights cannot tell which way a flipped image faced, so the other way comes last.
        standing, count = sure + first, int(first.sum())
        if doubt is not None:
            joined, groups = joined_views(images[first])
            surest, count = (groups * sure[first]).amax(1), count + len(groups) - int(groups.sum())
            images, sure = torch.cat([joined, images]), torch.cat([surest, sure])
            standing = torch.cat([surest + 2, standing])
        order = standing.argsort(descending=True)[: self.target.max_candidates]
        labels, facts = predicted(self.target.model(images[order])), self.facts | {"images": count}
        return Reconstruction(images[order], labels, diagnostics=facts, confidence=sure[order])

    def descend(self, loss: Callable[[int], Tensor], rate: float, steps: int, *span: float) -> None:
        def kept(step: int) -> Tensor:
            if step % MEASURE_EVERY == 0:
                self.soft.measure(self.logits()[self.parts[0]].sigmoid())
            if step % KEEP_EVERY == KEEP_EVERY - 1:
                self.target.keep(self.result())
            return loss(step)

        minimise(kept, [(self.canvas.white, rate)], self.target.steps(steps, *span), steps)

    def match(self, steps: int) -> None:
        def loss(step: int) -> Tensor:
            # The prior starts from nothing, or it would hold the images at their flat start.
            logits, weight = self.logits(), min(1, 2 * step / steps) * SMOOTHING[0] * self.size**0.5
            left = 1 - step / steps
            images = blurred(logits.sigmoid(), max(0.1, HAZE * self.size * left))
            seen = images + NOISE * left * torch.randn_like(images)
            away = self.coarse(images) - self.sketch
            price = weight * _price(logits) + ANCHOR * away.square().mean((1, 2, 3)).sum()
            return by_parts(seen, self.parts, self.mismatch) + price

        self.descend(loss, MATCHING_STEP, steps, 0.15, 0.3)

    def fit(self, equations: Equations, steps: int, *span: float) -> None:
        self.fits = self.likenesses() if self.fits is None else self.fits
        self.pair()
        weight = min(SMOOTHING[1] * self.size, MOST_SMOOTHING / len(self.fits))

        def loss(step: int) -> Tensor:
            logits = self.logits()
            misfit = equations.loss(logits.sigmoid(), self.parts, step)
            return misfit + weight * _price(logits)

        self.descend(loss, FITTING_STEP, steps, *span)
