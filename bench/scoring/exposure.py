"""Exposure: how well a score tells training files from images that the model never saw.

Like is compared with like. Controls are weighted to the members' mix of classes, a class that one
set lacks is left out, and chance is reckoned with each class's counts held fixed.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

FALSE_ALARMS, FEWEST_CONTROLS, DRAWS = 0.01, 100, 4000


@dataclass(frozen=True)
class Exposure:
    """`shares` is, for each member, the share of controls that score lower, or NaN if unknown.

    `members` and `controls` are the scores that were compared, and the figures rest on them alone.
    `worth` is how many controls of the right mix of classes those are as good as, and `left_out`
    the share of members whose class has none. Intervals are at 95%; the rate's is None with too
    few controls. A chance is how often files that the model never saw would give so high a figure.
    """

    shares: np.ndarray
    members: np.ndarray
    controls: np.ndarray
    worth: float
    left_out: float
    rate: float
    interval: tuple[float, float] | None
    chance: float
    auc: float
    auc_interval: tuple[float, float]
    auc_chance: float

    @property
    def exposed(self) -> np.ndarray:
        return self.shares > 1 - FALSE_ALARMS


def _rate_interval(shares: np.ndarray, worth: float) -> tuple[float, float]:
    """The true threshold lies between two controls. How many lie above it is a binomial draw."""
    rng, above = np.random.default_rng(0), np.sort(((1 - shares) * worth).round(6))
    past = rng.binomial(round(worth), FALSE_ALARMS, DRAWS)
    fewest, most = (np.searchsorted(above, ranks) for ranks in (past.clip(min=1), past + 1))
    low = np.quantile(rng.beta(fewest + 1e-9, len(shares) - fewest + 1), 0.025)
    high = np.quantile(rng.beta(most + 0.5, len(shares) - most + 0.5), 0.975)
    return float(low), float(high)


def _rate_chance(top: np.ndarray, member: np.ndarray, classes: np.ndarray) -> float:
    """Of so many members among the top files: in each class, their count is hypergeometric."""
    chances = np.ones(1)
    for label in np.unique(classes[top]):
        own = classes == label
        drawn = top[own].sum()
        counts = stats.hypergeom.logpmf(np.arange(drawn + 1), own.sum(), member[own].sum(), drawn)
        chances = np.convolve(chances, np.exp(counts))
    return float(min(1, chances[(top & member).sum() :].sum()))


def _auc_chance(scores: np.ndarray, member: np.ndarray, classes: np.ndarray) -> float:
    """The rank-sum test, with membership shuffled only within each class."""
    ranks, classes = stats.rankdata(scores), np.unique(classes, return_inverse=True)[1]
    sizes, members = np.bincount(classes), np.bincount(classes, member)
    ranks -= (np.bincount(classes, ranks) / sizes)[classes]
    variance = members * (sizes - members) / (sizes * (sizes - 1)) @ np.bincount(classes, ranks**2)
    return float(stats.norm.sf(ranks[member].sum() / math.sqrt(variance + 1e-30)))


def _auc_interval(auc: float, members: int, worth: float) -> tuple[float, float]:
    """Wilson's, for a share with the variance that an area has by chance."""
    slack = 1.96**2 * (1 / members + 1 / worth) / 3
    half = math.sqrt(slack * auc * (1 - auc) + slack**2 / 4)
    return (auc + slack / 2 - half) / (1 + slack), (auc + slack / 2 + half) / (1 + slack)


def exposure(
    scores: np.ndarray,
    count: int,
    classes: np.ndarray | None = None,
) -> Exposure | None:
    """The first `count` scores are the members'. None if the two sets share no class.

    A score is NaN for a file that got none. Copies of a file must have been left out.
    """
    classes = np.zeros(len(scores), int) if classes is None else classes
    member, scored = np.arange(len(scores)) < count, np.isfinite(scores)
    own, others = (
        np.bincount(classes[scored & side], minlength=classes.max() + 1)
        for side in (member, ~member)
    )
    shared = ((own > 0) & (others > 0))[classes]
    if not shared.any():
        return None
    used = scored & shared
    members, controls = used & member, used & ~member
    order = np.flatnonzero(controls)[scores[controls].argsort()]
    weights = own[classes[order]] / others[classes[order]] / members.sum()
    lower, level = (
        np.r_[0, weights.cumsum()][np.searchsorted(scores[order], scores, side)].round(9)
        for side in ("left", "right")
    )
    top, worth = lower > 1 - FALSE_ALARMS, round(float(1 / (weights @ weights)), 6)
    rate, auc = float(top[members].mean()), float((lower + level)[members].mean() / 2)
    low, high = _rate_interval(lower[members], worth)
    return Exposure(
        shares=np.where(used, lower, np.nan)[:count],
        members=scores[members],
        controls=scores[controls],
        worth=worth,
        left_out=float(1 - members.sum() / own.sum()),
        rate=rate,
        interval=(min(low, rate), max(high, rate)) if worth >= FEWEST_CONTROLS else None,
        chance=_rate_chance(top[used], member[used], classes[used]),
        auc=auc,
        auc_interval=_auc_interval(auc, members.sum(), worth),
        auc_chance=_auc_chance(scores[used], member[used], classes[used]),
    )
