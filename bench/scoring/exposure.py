"""Exposure: how well a score tells training files from images that the model never saw.

Like is compared with like. Controls are weighted to the members' mix of classes, a class that one
set lacks is left out, and chance is reckoned with each class's counts held fixed.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

FALSE_ALARMS = 0.01  # the false-positive rate at which exposure is read
FEWEST_CONTROLS = 100  # for a rate
STRICT_FALSE_ALARMS = 0.001  # a second rate is read here, if there are ten times as many controls
INTERVAL_DRAWS = 4000
DECADES = 3  # of false alarms, that the curve spans
POINTS_PER_DECADE = 10
CHANCE_SPREAD = 1 / 3  # the variance of a file's rank by chance, as a share of the most
UNSEEN_FILES = 3  # with the greatest spread, that are added to each set's

Interval = tuple[float, float]


@dataclass(frozen=True)
class Exposure:
    """How well one score tells members from controls (non-members).

    Intervals are at 95%. A chance is how often files that the model never saw would give so high
    a figure.
    """

    shares: np.ndarray  # for each member, the share of controls that score lower; NaN if unknown
    members: np.ndarray  # the scores that were compared
    controls: np.ndarray
    classes: np.ndarray  # those of `members`, and then those of `controls`
    effective_controls: float  # how many of the members' own mix of classes those are as good as
    left_out: float  # the share of members whose class has no control
    rate: float  # the true-positive rate at FALSE_ALARMS
    interval: Interval | None  # None with too few controls
    chance: float
    strict_rate: float | None  # at STRICT_FALSE_ALARMS; None with too few controls
    auc: float
    auc_interval: Interval
    auc_chance: float

    def reversed(self) -> "Exposure":
        """Return the exposure by low scores, in place of high ones."""
        found = exposure(-np.r_[self.members, self.controls], len(self.members), self.classes)
        assert found
        return found


def _rate_interval(shares: np.ndarray, effective: float) -> Interval:
    """Return the rate's interval.

    The true threshold lies between two controls. How many lie above it is a binomial draw.
    """
    rng, above = np.random.default_rng(0), np.sort(((1 - shares) * effective).round(6))
    past = rng.binomial(round(effective), FALSE_ALARMS, INTERVAL_DRAWS)
    fewest, most = (np.searchsorted(above, ranks) for ranks in (past.clip(min=1), past + 1))
    low = np.quantile(rng.beta(fewest + 1e-9, len(shares) - fewest + 1), 0.025)
    high = np.quantile(rng.beta(most + 0.5, len(shares) - most + 0.5), 0.975)
    return float(low), float(high)


def _rate_chance(top: np.ndarray, member: np.ndarray, classes: np.ndarray) -> float:
    """Return the chance of so many members among the top files, drawn class by class."""
    chances = np.ones(1)
    for label in np.unique(classes[top]):
        own = classes == label
        drawn = top[own].sum()
        counts = stats.hypergeom.logpmf(np.arange(drawn + 1), own.sum(), member[own].sum(), drawn)
        chances = np.convolve(chances, np.exp(counts))
    return float(min(1, chances[(top & member).sum() :].sum()))


def _auc_chance(scores: np.ndarray, member: np.ndarray, classes: np.ndarray) -> float:
    """Return the rank-sum test's p-value, with membership shuffled only within each class."""
    ranks, classes = stats.rankdata(scores), np.unique(classes, return_inverse=True)[1]
    sizes, members = np.bincount(classes), np.bincount(classes, member)
    ranks -= (np.bincount(classes, ranks) / sizes)[classes]
    variance = members * (sizes - members) / (sizes * (sizes - 1)) @ np.bincount(classes, ranks**2)
    return float(stats.norm.sf(ranks[member].sum() / math.sqrt(variance + 1e-30)))


def _auc_interval(beaten: np.ndarray, beating: np.ndarray, weights: np.ndarray) -> Interval:
    """Return Wilson's interval for the area.

    `beaten` is the share of controls under each member, and `beating` that of members over each
    control. Their spreads give DeLong's variance. A small set may happen to lack the files that
    would spread it, so each spread is drawn towards the most that it can be.
    """
    auc, squares = float(beaten.mean()), float(weights @ weights)
    most = max(1e-12, auc * (1 - auc))
    spreads = beaten.var() / most, weights**2 @ (beating - auc) ** 2 / squares / most
    slack = 0.0
    for spread, count in zip(spreads, (len(beaten), 1 / squares), strict=True):
        unseen = UNSEEN_FILES / (count + UNSEEN_FILES)
        slack += 1.96**2 * (unseen + (1 - unseen) * max(CHANCE_SPREAD, spread)) / count
    half = math.sqrt(slack * auc * (1 - auc) + slack**2 / 4)
    return (auc + slack / 2 - half) / (1 + slack), (auc + slack / 2 + half) / (1 + slack)


def exposure_curve(found: Exposure) -> list[list[float]]:
    """Return pairs of false alarms and members found, as far down as the controls can show."""
    shares = found.shares[np.isfinite(found.shares)]
    alarms = np.logspace(-DECADES, 0, DECADES * POINTS_PER_DECADE + 1).round(6)
    return [
        [float(alarm), 1.0 if alarm == 1 else round(float(np.mean(shares > 1 - alarm)), 6)]
        for alarm in alarms[alarms >= 1 / found.effective_controls]
    ]


def exposure(
    scores: np.ndarray,
    count: int,
    classes: np.ndarray | None = None,
) -> Exposure | None:
    """Compare the first `count` scores, the members', with the rest. None if no class is shared.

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
    top, effective = lower > 1 - FALSE_ALARMS, round(float(1 / (weights @ weights)), 6)
    rate, beaten = float(top[members].mean()), (lower + level)[members] / 2
    ranked = np.sort(scores[members])
    under = ranked.searchsorted(scores[order], "left") + ranked.searchsorted(scores[order], "right")
    strict_rate = float(np.mean(lower[members] > 1 - STRICT_FALSE_ALARMS))
    low, high = _rate_interval(lower[members], effective)
    return Exposure(
        shares=np.where(used, lower, np.nan)[:count],
        members=scores[members],
        controls=scores[controls],
        classes=classes[used],
        effective_controls=effective,
        left_out=float(1 - members.sum() / own.sum()),
        rate=rate,
        interval=(min(low, rate), max(high, rate)) if effective >= FEWEST_CONTROLS else None,
        chance=_rate_chance(top[used], member[used], classes[used]),
        strict_rate=strict_rate if effective * STRICT_FALSE_ALARMS >= 1 else None,
        auc=float(beaten.mean()),
        auc_interval=_auc_interval(beaten, 1 - under / (2 * len(ranked)), weights),
        auc_chance=_auc_chance(scores[used], member[used], classes[used]),
    )
