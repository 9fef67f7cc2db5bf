"""Reading the change: from files and their views to a row of evidence for each changed layer."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bench.datasets.arrays import as_pixels
from bench.datasets.stack import Pixels
from bench.scoring.membership.differences import Differences
from bench.scoring.membership.network import Midway
from bench.scoring.membership.views import View, in_turn

PROGRESS = 0.4  # of the way from the start: more than half of the change is written early
# A network that moved by more than this share of its start has other gradients midway than those
# that its first steps wrote. It is read at its start too, as is any that is cheap to run.
MOVED_FAR = 0.1
NORMALISING_FILES = 96  # that batch statistics are measured on
NORMALISING_BATCH = 32
FEWEST_OBSERVED = 128  # files that the covariances are measured on
MOST_OBSERVED = 3000
REST_OBSERVED = 64  # files, one at a time, whose gradients whiten the rest
LONE_REST_OBSERVED = 512  # if the rest is the whole body
STEP_FILES = 8  # that the size of the rest's step is tried on
OBSERVING_SHARE = 0.2  # of the time that is left, at most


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


class ChangeReader:
    """Call `prepare`, and then `evidence` on each of the `batches`.

    `points` holds the network at each share of the way at which it is read.
    """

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
        self.differences = differences = Differences(model, start)
        x = self._batch(self.order[:1])[0]
        self.midway = Midway(model, differences, PROGRESS, x)
        self.points = [self.midway]
        small = self.midway.cheap and differences.mostly_trained  # frozen layers cost too
        if differences.moved > MOVED_FAR or differences.moved and small:
            self.points.append(Midway(model, differences, 0.0, x))
            self.points[1].rest = None

    def _batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        arrays = self.files.pixels(rows), self.files.labels[rows]
        x, labels = (torch.tensor(each, device=self.device) for each in arrays)
        return x, labels

    def batches(self, rows: np.ndarray, share: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield pixels and labels, until that share of the time is spent."""
        now, size = time.monotonic(), self.midway.batch
        end = now + share * (self.end - now)
        for part in np.split(rows, range(size, len(rows), size)):
            yield self._batch(part)
            self.tick()
            last, now = now, time.monotonic()
            if now + (now - last) > end:
                return

    def _prepare_layers(self, point: Midway, mixed: View) -> None:
        layers = point.layers.values()
        wanted = max(layer.rows_wanted // layer.places for layer in layers)
        observed = self.order[: max(FEWEST_OBSERVED, min(MOST_OBSERVED, wanted))]
        for x, labels in self.batches(observed, OBSERVING_SHARE / len(self.points)):
            for layer, pair in zip(layers, point.factors(mixed(x), labels)[1], strict=True):
                layer.observe(*pair, len(observed))
        for layer in layers:
            layer.prepare(self.differences.start_known, len(self.files.members))
            self.tick()

    def prepare(self, views: list[View]) -> None:
        """Measure the batch statistics and the gradients' covariances, on a mix of the views."""
        mixed, some = in_turn(views), self.order[:NORMALISING_FILES]
        parts = np.array_split(some, max(1, len(some) // NORMALISING_BATCH))
        for point in self.points:
            point.renormalise(mixed(self._batch(part)[0]) for part in parts)
            if point.layers:
                self._prepare_layers(point, mixed)
        if self.midway.rest:
            count = LONE_REST_OBSERVED if self.midway.rest_alone else REST_OBSERVED
            for x, labels in self.batches(self.order[:count], OBSERVING_SHARE):
                self.midway.observe_rest(mixed(x), labels)
            self.midway.prepare_rest(
                *self._batch(self.order[-min(STEP_FILES, self.midway.batch) :])
            )

    @property
    def of_head(self) -> np.ndarray:
        """Whether each row of the evidence is the head's."""
        rows = [
            key in point.head
            for point in self.points
            for key, layer in point.layers.items()
            for _ in range(layer.probed[0])
        ]
        if self.midway.rest:
            rows.append(False)
        return np.array(rows)

    def evidence(self, x: Tensor, labels: Tensor, first: bool) -> Tensor:
        """Return the evidence (rows, files).

        The rest costs a pass of its own. If the body has layers, it is read only in a file's
        `first` view, and its row is otherwise 0.
        """
        rows, fits = [], []
        for point in self.points:
            fit, factors = point.factors(x, labels)
            pairs = zip(point.layers.values(), factors, strict=True)
            rows += [layer.cosines(*pair) for layer, pair in pairs]
            fits.append(fit)
        if self.midway.rest:
            wanted = first or self.midway.rest_alone
            shifts = self.midway.shifts(x, labels, fits[0]) if wanted else 0 * fits[0]
            rows.append(shifts[None])
        return torch.cat(rows).nan_to_num(0, 0, 0)
