"""Scoring files by the change in the weights: training added each member's gradient to them.

Files go by in batches, in a random order. So memory does not grow with their number, and those
that are done when time runs out are a fair sample.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.datasets.arrays import as_pixels
from bench.datasets.stack import Pixels
from bench.scoring.membership.combining import combined, layer_weights, within_classes
from bench.scoring.membership.network import Midway
from bench.scoring.membership.views import Augmentation, View, cropped, flipped, plain, views_of

NORMALISING_FILES = 96  # that batch statistics are measured on
NORMALISING_BATCH = 32
FEWEST_OBSERVED = 128  # files that the covariances are measured on
MOST_OBSERVED = 3000
# Without a word on augmentation, so many files of each set are scored flipped and cropped too. A
# view is kept if it shows nearly the signal of the plain one, and more than chance would.
PILOT_FILES = 80
AS_TELLING = 0.7
STANDARD_ERRORS = 2.0
USUAL_WAYS = 4  # plain, flipped, cropped, or both
OBSERVING_SHARE = 0.2  # of the time that is left, at most
PILOT_SHARE = 0.25
EVEN_WEIGHT = 0.25  # of a view's weight; the rest follows its loss, as training's gradient did


@dataclass(frozen=True)
class Files:
    """The files to score. Each array lists the members, and then the controls."""

    members: Pixels
    controls: Pixels
    labels: np.ndarray
    classes: np.ndarray
    fits: np.ndarray  # the log-odds of the labels

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        count = len(self.members)
        return np.stack(
            [as_pixels(self.members[i] if i < count else self.controls[i - count]) for i in rows]
        )


@dataclass(frozen=True)
class ChangeScores:
    """A score for each file, or NaN where time ran out. The views were the best of `tried` ways."""

    scores: np.ndarray
    layers: int
    augment: list[Augmentation]
    tried: int


def _blank(model: nn.Module) -> nn.Module:
    blank = copy.deepcopy(model).requires_grad_(False)
    for parameter in blank.parameters():
        parameter.zero_()
    return blank


class _ChangeReader:
    def __init__(
        self,
        model: nn.Module,
        start: nn.Module | None,
        files: Files,
        end: float,
        tick: Callable[[], None],
    ) -> None:
        self.files, self.end, self.tick = files, end, tick
        self.device = next(model.parameters()).device
        self.order = np.random.default_rng(0).permutation(len(files.labels))
        self.start_known = start is not None
        self.midway = Midway(model, start or _blank(model), self._pixels(self.order[:1]))

    def _pixels(self, rows: np.ndarray) -> Tensor:
        return torch.tensor(self.files.pixels(rows), device=self.device)

    def batches(self, rows: np.ndarray, share: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield pixels and labels, until that share of the time is spent."""
        now, size = time.monotonic(), self.midway.batch
        end = now + share * (self.end - now)
        for part in np.split(rows, range(size, len(rows), size)):
            yield self._pixels(part), torch.tensor(self.files.labels[part], device=self.device)
            self.tick()
            last, now = now, time.monotonic()
            if now + (now - last) > end:
                return

    def prepare(self, views: list[View]) -> None:
        """Measure the batch statistics and each layer's covariances, on a mix of the views."""

        def mixed(x: Tensor) -> Tensor:
            turns = views[: len(x)]
            x = x.clone()
            for turn, view in enumerate(turns):
                x[turn :: len(turns)] = view(x[turn :: len(turns)])
            return x

        layers, some = self.midway.layers, self.order[:NORMALISING_FILES]
        parts = np.array_split(some, max(1, len(some) // NORMALISING_BATCH))
        self.midway.renormalise(mixed(self._pixels(part)) for part in parts)
        wanted = max(layer.rows_wanted // layer.places for layer in layers)
        observed = self.order[: max(FEWEST_OBSERVED, min(MOST_OBSERVED, wanted))]
        for x, labels in self.batches(observed, OBSERVING_SHARE):
            for layer, pair in zip(layers, self.midway.factors(mixed(x), labels)[1], strict=True):
                layer.observe(*pair, len(observed))
        for layer in layers:
            layer.prepare(self.start_known, len(self.files.members))
            self.tick()

    def cosines(self, x: Tensor, labels: Tensor, views: list[View]) -> tuple[Tensor, Tensor]:
        """Return the cosines (views, probes, files), and the log-odds (views, files)."""
        cosines, fits = [], []
        for view in views:
            fit, factors = self.midway.factors(view(x), labels)
            pairs = zip(self.midway.layers, factors, strict=True)
            cosines.append(torch.cat([layer.cosines(*pair) for layer, pair in pairs]))
            fits.append(fit)
        return torch.stack(cosines).nan_to_num(0, 0, 0), torch.stack(fits)

    def likely_augmentation(self) -> list[Augmentation]:
        """Find the usual views under which a few members stand out from controls.

        This is the one step that knows which files are members. The statistics allow for it.
        """
        member = self.order < len(self.files.members)
        turns = np.where(member, member.cumsum(), (~member).cumsum())
        rows = self.order[turns.argsort(kind="stable")[: 2 * PILOT_FILES]]
        views: list[View] = [plain, flipped, cropped]
        parts = [self.cosines(*batch, views)[0] for batch in self.batches(rows, PILOT_SHARE)]
        cosines = torch.cat(parts, 2).double().cpu().numpy()
        rows = rows[: cosines.shape[2]]
        own = rows < len(self.files.members)
        if own.all() or not own.any():
            return []
        evidence = [within_classes(each, self.files.classes[rows]) for each in cosines]
        scores = layer_weights(np.mean(evidence, 0), own.mean()) @ np.stack(evidence)
        lead = (scores[:, own].mean(1) - scores[:, ~own].mean(1)) / (scores.std(1) + 1e-30)
        chance = STANDARD_ERRORS * math.sqrt(1 / own.sum() + 1 / (~own).sum())
        least = max(AS_TELLING * lead[0], chance)
        return [name for name, each in zip(("flip", "crop"), lead[1:], strict=True) if each > least]


def change_scores(
    model: nn.Module,
    start: nn.Module | None,
    files: Files,
    augment: Sequence[Augmentation] = (),
    end: float = math.inf,
    progress: Callable[[float], None] = lambda share: None,
) -> ChangeScores | None:
    """Score the files until `end`, on the monotonic clock. None if no readable layer changed.

    With no `start`, the weights themselves are taken for the change, and the start is its noise.
    """
    done: list[np.ndarray] = []

    def tick() -> None:
        progress(sum(part.shape[1] for part in done) / len(files.labels))

    reader = _ChangeReader(model, start, files, end, tick)
    if not reader.midway.layers:
        return None
    reader.prepare(views_of(augment))
    chosen = list(augment) or reader.likely_augmentation()
    views = views_of(chosen)
    for batch in reader.batches(reader.order, 1.0):
        cosines, fits = reader.cosines(*batch, views)
        weights = EVEN_WEIGHT / len(views) + (1 - EVEN_WEIGHT) * F.logsigmoid(-fits).softmax(0)
        done.append((weights[:, None] * cosines).sum(0).double().cpu().numpy())
    evidence, scores = np.concatenate(done, 1), np.full(len(files.labels), np.nan)
    rows = reader.order[: evidence.shape[1]]
    share = len(files.members) / len(scores)
    scores[rows] = combined(evidence, files.classes[rows], files.fits[rows], share)
    return ChangeScores(scores, len(reader.midway.layers), chosen, 1 if augment else USUAL_WAYS)
