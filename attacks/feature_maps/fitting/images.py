"""Moving images until they have the maps that were read, and then until they fit the changes."""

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

MATCHING_STEP = 0.2
FITTING_STEP = 0.14
MEASURE_EVERY = 12
KEEP_EVERY = 20
SPECTRUM_POWER = 0.7  # of the canvas: a steeper one leaves the detail too little time
FIRST_BLUR = 2.5  # in pixels, on what the network sees as matching begins, so shapes come first
FIRST_NOISE = 0.05  # likewise
SKETCH_WEIGHT = 4.0  # of the distance from the sketch, while matching
# The prior's weight while matching and while fitting; a smaller image has more edge in each pixel,
# and gets less.
SMOOTHING = (10.0, 20.0)
REFERENCE_SIDE = 224  # the side of an image for which these weights and blurs are given
MOST_SMOOTHING = 260.0  # of all images together, while fitting: they share the equations' weight
# In pixels, times the unexplained share: detail that no equation confirms is made up.
FINAL_BLUR = 5.5
MOST_BLUR = 2.2


def _roughness(logits: Tensor) -> Tensor:
    """The total variation, taken before the sigmoid: after it, darkening would lower it."""
    return TotalVariation()(0.5 + logits / 4).sum()


class ImageFit:
    """The candidate images, one for each map that was read. Call `match`, `fit`, then `result`.

    `agreement` (n,) says how well independent searches agreed on each map.
    """

    def __init__(
        self, target: Target, tuning: Tuning, readings: list[Reading], agreement: Tensor
    ) -> None:
        self.target = target
        self.agreement = agreement
        count = len(agreement)
        white = torch.randn(count, *target.input_shape, device=agreement.device)
        self.soft = SoftNetwork(tuning.network, tuning.probes, tuning.batch_statistics)
        self.parts = self.soft.parts(count, tuning.layers[0])
        lowest_two = readings[::-1][:2]
        self.matched_layers = [each.layer for each in lowest_two]
        sketch = sketches(self.soft, readings, tuning.layers[0], target.input_shape)
        if tuning.batch_statistics:
            sketch += mean_colour(tuning.network, tuning.probes).logit()
        self.canvas = Canvas(0.02 * white, SPECTRUM_POWER)
        self.canvas.add(sketch)
        self.coarse = nn.AdaptiveAvgPool2d(
            (self.matched_layers[0].shape[1], self.matched_layers[0].shape[2])
        )
        self.sketch = self.coarse(sketch.sigmoid())
        self.comparisons = [likeness(each, tuning.adaptive) for each in lowest_two]
        self.relative_side = target.input_shape[1] / REFERENCE_SIDE
        self.mirrors = Mirrors(torch.arange(count, device=white.device))
        self.matched: Tensor | None = None  # `likenesses` as matching ended: fitting lowers them
        self.diagnostics: dict[str, int] = {
            "runs": 2,
            "adam": tuning.adaptive,
            "batch statistics": tuning.batch_statistics,
        }

    def logits(self) -> Tensor:
        """The images before their sigmoid (n, C, H, W), with mirror pairs made equal."""
        return self.mirrors.tied(self.canvas.logits())

    def pair_mirrors(self) -> None:
        """Find the pairs of mirror images anew. Earlier pairs have only become more alike."""
        self.mirrors = Mirrors.among(self.logits().sigmoid())

    def cosines(self, x: Tensor, part: slice) -> Tensor:
        """The cosines (layers, m) between the maps of x, the images `part`, and those read."""
        pairs = zip(self.comparisons, self.soft.maps(x, self.matched_layers), strict=True)
        return torch.stack([compare(maps, part) for compare, maps in pairs])

    def mismatch(self, x: Tensor, part: slice) -> Tensor:
        """A loss of those cosines.

        It is steep at both ends, or the prior would flatten an image whose maps are slow to match.
        """
        cosines = self.cosines(x, part).clamp(min=-0.1)
        return ((1.001 - cosines) / (0.15 + cosines)).log().mean(0).sum()

    @torch.no_grad()
    def likenesses(self) -> Tensor:
        """Each image's best cosine with its maps, (n,)."""
        images = self.logits().sigmoid()
        return torch.cat([self.cosines(images[part], part) for part in self.parts], 1).amax(0)

    @torch.no_grad()
    def result(self, unexplained: float | None = None) -> Reconstruction:
        """The pictures so far; or, given the share that the equations leave, the finished ones."""
        matched = self.likenesses() if self.matched is None else self.matched
        confidence = matched.clamp(0, 1) * self.agreement
        blur = max(0.1, min(MOST_BLUR, FINAL_BLUR * (unexplained or 0)) * self.relative_side)
        images, first = blurred(self.logits().sigmoid(), blur), self.mirrors.first
        # The weights cannot tell which way a flipped image faced, so the other way comes last.
        merit = confidence + first
        count = int(first.sum())
        if unexplained is not None:
            joined, groups = joined_views(images[first])
            group_confidence = (groups * confidence[first]).amax(1)
            count = count + len(groups) - int(groups.sum())
            images = torch.cat([joined, images])
            confidence = torch.cat([group_confidence, confidence])
            merit = torch.cat([group_confidence + 2, merit])
        order = merit.argsort(descending=True)[: self.target.max_candidates]
        labels = predicted(self.target.model(images[order]))
        diagnostics = self.diagnostics | {"images": count}
        return Reconstruction(
            images[order], labels, diagnostics=diagnostics, confidence=confidence[order]
        )

    def descend(self, loss: Callable[[int], Tensor], rate: float, steps: int, *span: float) -> None:
        """Minimise a loss, handing in results, while the progress bar moves through `span`."""

        def kept(step: int) -> Tensor:
            if step % MEASURE_EVERY == 0:
                self.soft.measure(self.logits()[self.parts[0]].sigmoid())
            if step % KEEP_EVERY == KEEP_EVERY - 1:
                self.target.keep(self.result())
            return loss(step)

        minimise(kept, [(self.canvas.white, rate)], self.target.steps(steps, *span), steps)

    def match(self, steps: int) -> None:
        """Move the images until their own maps are like those that were read."""

        def loss(step: int) -> Tensor:
            # The prior starts from nothing, or it would hold the images at their flat start.
            logits = self.logits()
            weight = min(1, 2 * step / steps) * SMOOTHING[0] * self.relative_side**0.5
            left = 1 - step / steps
            images = blurred(logits.sigmoid(), max(0.1, FIRST_BLUR * self.relative_side * left))
            seen = images + FIRST_NOISE * left * torch.randn_like(images)
            away = self.coarse(images) - self.sketch
            penalty = (
                weight * _roughness(logits) + SKETCH_WEIGHT * away.square().mean((1, 2, 3)).sum()
            )
            return by_parts(seen, self.parts, self.mismatch) + penalty

        self.descend(loss, MATCHING_STEP, steps, 0.15, 0.3)

    def fit(self, equations: Equations, steps: int, *span: float) -> None:
        """Move the images until they explain the changes of the lower convolutions."""
        self.matched = self.likenesses() if self.matched is None else self.matched
        self.pair_mirrors()
        weight = min(SMOOTHING[1] * self.relative_side, MOST_SMOOTHING / len(self.matched))

        def loss(step: int) -> Tensor:
            logits = self.logits()
            misfit = equations.loss(logits.sigmoid(), self.parts, step)
            return misfit + weight * _roughness(logits)

        self.descend(loss, FITTING_STEP, steps, *span)
