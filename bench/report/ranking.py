"""Who won: attacks with the same knowledge, compared on the cells that they share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.report.comparing import Matchup, Mean, matchups
from bench.report.leaderboard import ended
from bench.storage.ranks import merit, rank
from bench.storage.schemas import KINDS

VICTIM = ["dataset", "victim", "n", "max_candidates"]  # the columns that name one, over its seeds
SETTING = [*VICTIM, "seed"]
DEFAULT_BASELINE = "model-inversion"
MOST_UNRANKED = 4  # comparisons without ranks, for one kind of knowledge


@dataclass(frozen=True)
class Standing:
    """An attack's means over a ranking's cells. `share`, `false` and `lead` are from 0 to 1."""

    attack: str
    share: Mean  # of the training images that were recovered
    interval: tuple[float, float]
    false: float  # the same of the decoys
    ssim: float
    seconds: float
    lead: Mean  # over the baseline, if that ran on all the cells
    missed: int  # cells that were skipped or failed
    published: bool

    @property
    def merit(self) -> tuple[float, float]:
        return merit(self.share.value, self.ssim)


@dataclass(frozen=True)
class Ranking:
    """Attacks, best first. Unless `ranked`, it only compares them on a part of the grid."""

    track: str | None
    knowledge: str
    ranked: bool
    cells: int
    seeds: int  # the fewest that a victim has
    baseline: str | None
    standings: list[Standing]
    over_second: Mean  # the best attack's lead

    @property
    def ranks(self) -> list[float]:
        if not self.ranked:
            return [np.nan] * len(self.standings)
        merits = [each.merit for each in self.standings]
        return rank(pd.DataFrame(merits, columns=["recovered", "ssim_mean"])).tolist()


def _baseline_label(cells: pd.DataFrame, chosen: str | None) -> str | None:
    """Return the chosen attack's label here, or else that of the strongest model inversion."""
    if chosen:
        fitting = (cells.attack == chosen) | (cells.stored_label == chosen)
    else:
        fitting = cells.attack_name == DEFAULT_BASELINE
    return cells[fitting].groupby("attack").recovered.sum().idxmax() if fitting.any() else None


def _without_aliases(cells: pd.DataFrame) -> pd.DataFrame:
    """Count a dataset, victim or attack that has several labels once, under its first."""
    identity = {
        "dataset": ["dataset_digest"],
        "victim": ["victim_digest", "victim_options"],
        "attack": ["attack_digest", "attack_options", "max_candidates", "variant"],
    }
    cells = cells.assign(**{k: cells.groupby(identity[k])[k].transform("first") for k in KINDS})
    scored_first = cells.sort_values("status", key=lambda status: status != "ok", kind="stable")
    return scored_first.drop_duplicates([*SETTING, "attack"]).sort_index()


def _standing(attack: str, cells: pd.DataFrame, baseline: pd.Series | None) -> Standing:
    """Average an attack's cells, which are indexed by `SETTING`, as the baseline's shares are."""
    share, victims = Mean.of(cells.share), cells.groupby(level=VICTIM)
    weights = 1 / (victims.ngroups * victims.share.transform("size"))
    effective_images = 1 / (weights**2 / cells.index.get_level_values("n")).sum()
    lead = cells.share - (np.nan if baseline is None else baseline.reindex(cells.index))
    return Standing(
        attack=attack,
        share=share,
        interval=share.share_interval(effective_images),
        false=cells.false_recovered.sum() / (cells.decoys.sum() or np.nan),
        ssim=victims.ssim_mean.mean().mean(),
        seconds=cells.attack_seconds.mean(),
        lead=Mean.of(lead) if lead.notna().all() else Mean(np.nan),
        missed=int((cells.status != "ok").sum()),
        published=bool(cells.published.all()),
    )


def _rankings_in(track: str | None, cells: pd.DataFrame, chosen: str | None) -> Iterator[Ranking]:
    """Rank one track's cells, or those in none. In a track, a rank takes every one of its cells."""
    baseline = _baseline_label(cells, chosen)
    attacks = {name: rows.set_index(SETTING) for name, rows in cells.groupby("attack", sort=False)}
    baseline_shares = attacks[baseline].share if baseline else None

    def ranking(knowledge: str, matchup: Matchup) -> Ranking:
        shared = {
            name: attacks[name][attacks[name].index.isin(matchup.cells)] for name in matchup.attacks
        }
        standings = [
            _standing(name, rows, None if name == baseline else baseline_shares)
            for name, rows in shared.items()
        ]
        standings.sort(key=lambda each: each.merit, reverse=True)
        best = shared[standings[0].attack].share
        second = shared[standings[1].attack].share if len(standings) > 1 else best
        seeds = int(best.groupby(level=VICTIM).size().min())
        lead = Mean.of(best - second.reindex(best.index))
        ranked = matchup.ranked
        return Ranking(track, knowledge, ranked, len(best), seeds, baseline, standings, lead)

    for knowledge in sorted(set(cells.knowledge), key=lambda kind: (kind != "weights", kind)):
        names = cells.attack[(cells.knowledge == knowledge) & ~cells.variant].unique()
        ran_on = {name: frozenset(attacks[name].index) for name in names}
        found = list(matchups(ran_on, cells.track_size.max() if track else None))
        unranked = [each for each in found if not each.ranked][:MOST_UNRANKED]
        yield from (ranking(knowledge, each) for each in found if each.ranked or each in unranked)


def rankings(cells: pd.DataFrame, baseline: str | None = None) -> list[Ranking]:
    """List the rankings of each track, and then those of the cells that are in none.

    A skip or a failure counts as nothing recovered. Cells that are pending, outdated, or one of
    several sets of options are left out.
    """
    cells = ended(cells[~cells.oracle_tuned])
    cells = cells.assign(share=cells.recovered / cells.n)
    parts = sorted(cells.groupby(cells.track.fillna(""), sort=False), key=lambda part: not part[0])
    return [
        ranking
        for track, part in parts
        for ranking in _rankings_in(track or None, _without_aliases(part), baseline)
    ]
