"""Exposure: how well each training file can be told from images that the model never saw.

Training added each member's gradient to the weights. So a file's score is the cosine of its
gradient with the change, both whitened layer by layer (K-FAC). Nothing here is told which files
are members until the scores are compared.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from scipy.special import logsumexp
from torch import Tensor, nn

from attacks.equation.margins import margins
from attacks.start.decay import decayed
from bench.datasets.arrays import as_pixels
from bench.scoring.outputs import on_device

RIDGE = 0.1  # of a covariance's mean eigenvalue
UNCHANGED = 1e-5  # a relative change that is only rounding
MOST_LAYERS, MOST_WIDTH, MOST_WORK = 10, 5000, 2e12  # the last is in multiplications
BATCH_VALUES = 2**22  # of the widest layer's inputs, at once
FIT_WEIGHT, WELL_FITTED = 0.75, 0.6  # past that quantile, a lower loss marks only an easy image
FEWEST_OF_A_CLASS = 20
NORMALISING, BATCH = 256, 32  # images that batch statistics are measured on, and how many at once
FALSE_ALARMS, FEWEST_CONTROLS, RESAMPLES = 0.01, 100, 1000


class _Layer:
    """One layer's part of the score. `reads` and `signals` are (files, places, width)."""

    def __init__(self, module: Any, change: Tensor) -> None:
        self.module, self.change = module, change.flatten(1)
        self.moments = [change.new_zeros(size, size) for size in self.change.shape[::-1]]

    def factors(self, read: Tensor, signal: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(conv := self.module, nn.Conv2d):
            patches = F.unfold(read, conv.kernel_size, conv.dilation, conv.padding, conv.stride)  # type: ignore[arg-type]
            return patches.mT, signal.flatten(2).mT
        return read.reshape(len(read), -1, read.shape[-1]), signal.reshape(
            len(read), -1, signal.shape[-1]
        )

    def observe(self, *factors: Tensor) -> None:
        for moment, factor in zip(self.moments, factors, strict=True):
            rows = factor.flatten(0, 1)
            moment.addmm_(rows.T, rows)

    def _white(self, side: int, rows: Tensor) -> Tensor:
        flat = rows.reshape(-1, rows.shape[-1])
        return torch.linalg.solve_triangular(
            self.moments[side].mT, flat, upper=True, left=False
        ).reshape(rows.shape)

    def prepare(self) -> None:
        for side, moment in enumerate(self.moments):
            moment /= moment.diagonal().mean().clamp(min=1e-30)
            moment.diagonal().add_(RIDGE)
            self.moments[side] = torch.linalg.cholesky_ex(moment).L
        change = self._white(1, self._white(0, self.change).T).T
        self.change = change / change.norm().clamp(min=1e-30)

    def cosines(self, reads: Tensor, signals: Tensor) -> Tensor:
        reads, signals = self._white(0, reads), self._white(1, signals)
        signals = F.normalize(signals.flatten(1), eps=1e-30).view(signals.shape)
        if reads.shape[1] < min(self.change.shape):
            squares = (reads @ reads.mT * (signals @ signals.mT)).sum((1, 2))
        else:
            squares = (signals.mT @ reads).square().sum((1, 2))
        return (reads @ self.change.T * signals).sum((1, 2)) / squares.clamp(min=1e-30).sqrt()


@contextlib.contextmanager
def _watching(modules: list[Any]) -> Iterator[dict[Any, tuple[Tensor, Tensor]]]:
    seen: dict[Any, tuple[Tensor, Tensor]] = {}

    def note(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        seen[module] = inputs[0].detach(), output.requires_grad_()
        return output.clone()  # an in-place operation may follow

    with contextlib.ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(note))
        yield seen


@torch.no_grad()
def _layers(
    model: nn.Module, start: nn.Module, x: Tensor, files: int
) -> tuple[nn.Module, list[_Layer], int]:
    """The halfway network, the last changed layers that can be afforded, and a batch's size."""
    halfway, left, changes = (
        copy.deepcopy(model).requires_grad_(False),
        decayed(model, start)[0],
        {},
    )
    for module, then in zip(halfway.modules(), left.modules(), strict=True):
        plain = (
            isinstance(module, nn.Conv2d) and module.groups == 1 and type(module.padding) is tuple
        )
        if plain or isinstance(module, nn.Linear):
            weights: Any = module.weight, then.weight
            change = weights[0] - weights[1]
            if (
                change.norm() > UNCHANGED * weights[0].norm()
                and max(change.flatten(1).shape) <= MOST_WIDTH
            ):
                changes[module] = change, bool(weights[1].any())
    for now, first in zip(halfway.parameters(), start.parameters(), strict=True):
        now.lerp_(first, 0.5 * bool(first.any()))
    with _watching(list(changes)) as seen:
        halfway(x)
    # A new head's change is mostly its unknown start, so it serves only if nothing else changed.
    known = [module for module in seen if changes[module][1]] or list(seen)
    layers: list[_Layer] = []
    work, widest = 0.0, 1
    for module in known[::-1][:MOST_LAYERS]:
        rows, width = changes[module][0].flatten(1).shape
        places = seen[module][1].numel() // rows
        work += 1.5 * files * places * (width + rows) ** 2 + width**3 / 3
        if layers and work > MOST_WORK:
            break
        layers.append(_Layer(module, changes[module][0]))
        widest = max(widest, places * width)
    return halfway, layers, max(1, min(64, BATCH_VALUES // widest))


@torch.no_grad()
def _renormalise(halfway: nn.Module, start: nn.Module, sets: list[np.ndarray]) -> None:
    """If training used each batch's statistics, measure them again for the halfway weights."""
    pairs: list[Any] = list(zip(halfway.modules(), start.modules(), strict=True))
    tracked = [pair for pair in pairs if getattr(pair[0], "running_var", None) is not None]
    norms = [now for now, then in tracked if not torch.allclose(now.running_var, then.running_var)]
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None
    every = max(1, sum(map(len, sets)) // NORMALISING)
    sample = np.concatenate([as_pixels(images[::every]) for images in sets])
    count = max(1, len(sample) // BATCH)
    for index in range(count) if norms else ():
        halfway(torch.tensor(sample[index::count], device=norms[0].running_var.device))
    halfway.eval()


def loss_scores(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The log-odds of each label, which order files as the loss does and never round to a tie."""
    if logits.shape[1] == 1:
        return (2 * labels - 1) * logits[:, 0].astype(float)
    own = np.eye(logits.shape[1], dtype=bool)[labels]
    return logits[own] - logsumexp(np.where(own, -np.inf, logits.astype(float)), 1)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(-1, keepdims=True)) / (values.std(-1, keepdims=True) + 1e-30)


def _combined(cosines: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Every layer counts alike, less what a class shares. A poor fit counts against a file."""
    for label in np.flatnonzero(np.bincount(labels) >= FEWEST_OF_A_CLASS):
        cosines[:, labels == label] -= np.median(cosines[:, labels == label], 1, keepdims=True)
    fit = loss_scores(logits, labels)
    fit = fit.clip(max=np.quantile(fit, WELL_FITTED))
    return _standard(_standard(cosines).mean(0)) + FIT_WEIGHT * _standard(fit)


def gradient_scores(
    model: nn.Module,
    start: nn.Module,
    sets: list[np.ndarray],
    labels: np.ndarray,
    logits: np.ndarray,
    progress: Callable[[float], None],
) -> np.ndarray | None:
    """A score for each image of the sets, or None if no layer that can be read has changed."""
    halfway, layers, size = _layers(model, start, next(on_device(model, sets[0], 1)), len(labels))

    def passes(begun: float) -> Iterator[list[tuple[Tensor, Tensor]]]:
        done = 0
        for x in (batch for images in sets for batch in on_device(model, images, size)):
            own = torch.tensor(labels[done : done + len(x)], device=x.device)
            with torch.enable_grad(), _watching([layer.module for layer in layers]) as seen:
                total = margins(halfway(x), own).sum()
            reads, written = zip(*(seen[layer.module] for layer in layers), strict=True)
            signals = torch.autograd.grad(total, written, materialize_grads=True)
            yield list(map(_Layer.factors, layers, reads, signals))
            done += len(x)
            progress(begun + done / len(labels) / 2)

    if not layers:
        return None
    _renormalise(halfway, start, sets)
    for batch in passes(0):
        for layer, factors in zip(layers, batch, strict=True):
            layer.observe(*factors)
    for layer in layers:
        layer.prepare()
    cosines = [
        torch.stack([layer.cosines(*factors) for layer, factors in zip(layers, batch, strict=True)])
        for batch in passes(0.5)
    ]
    return _combined(torch.cat(cosines, 1).double().cpu().numpy(), labels, logits)


@dataclass(frozen=True)
class Exposure:
    """`shares` is, for each member, the share of controls that score lower.

    `interval` is the rate's at 95%, or None with too few controls. `chance` is how often files
    that the model never saw would give so many exposed.
    """

    shares: np.ndarray
    exposed: np.ndarray
    interval: tuple[float, float] | None
    auc: float
    chance: float


def _shares(members: np.ndarray, controls: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(controls), members) / len(controls)


def exposure(scores: np.ndarray, count: int) -> Exposure:
    """The first `count` scores are the members'."""
    members, controls = scores[:count], scores[count:]
    shares, rng = _shares(members, controls), np.random.default_rng(0)
    exposed, interval = shares > 1 - FALSE_ALARMS, None
    if len(controls) >= FEWEST_CONTROLS:
        # The threshold is uncertain as well as the count, so both are drawn again.
        redrawn = (_shares(members, rng.choice(controls, len(controls))) for _ in range(RESAMPLES))
        hits = np.array([(each > 1 - FALSE_ALARMS).sum() for each in redrawn])
        low, high = np.quantile(rng.beta(hits + 0.5, count - hits + 0.5), [0.025, 0.975])
        interval = float(min(low, exposed.mean())), float(max(high, exposed.mean()))
    above = math.ceil(FALSE_ALARMS * len(controls))  # of the ranks, so many count as exposed
    chance = stats.betabinom.sf(exposed.sum() - 1, count, above, len(controls) + 1 - above)
    auc = (
        stats.mannwhitneyu(members, controls, method="asymptotic").statistic / count / len(controls)
    )
    return Exposure(shares, exposed, interval, float(auc), float(chance))
