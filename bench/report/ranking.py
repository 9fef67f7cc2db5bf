"""Who won: attacks with the same knowledge, compared on the cells that they share."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.report.comparing import Field, Mean, fields
from bench.report.eligibility import spelt
from bench.report.merge import KINDS, SETTING, baseline_of, ended

HEADER = ["rank", "attack", "recovered", "95% interval", "false", "SSIM", "seconds", "lead", "p"]
HEADER += ["skipped or failed"]
KNOWS = {
    "weights": "the weights alone",
    "initial-weights": "the initial weights too",
    "public-images": "public images",
}
VICTIM = [key for key in SETTING if key != "seed"]
MOST_PARTS = 4  # comparisons without ranks, for one kind of knowledge
ZEROS, PUBLISHED = "*", "§"
ZEROS_NOTE = f"{ZEROS} This mean counts each cell that was skipped or failed as 0."
PUBLISHED_NOTE = f"{PUBLISHED} From the protocol's published leaderboard, and not run here."


@dataclass(frozen=True)
class Standing:
    """Means over a ranking's cells. `share`, `false` and `lead` are shares, from 0 to 1."""

    attack: str
    share: Mean
    interval: tuple[float, float]
    false: float
    ssim: float
    seconds: float
    lead: Mean  # over the baseline, if that ran on all the cells
    missed: int
    published: bool

    @property
    def score(self) -> tuple[float, float]:
        return round(self.share.value, 12), round(np.nan_to_num(self.ssim), 12)


def _number(value: float, form: str) -> str:
    return format(value, form) if np.isfinite(value) else ""


def _range(ends: tuple[float, float]) -> str:
    return f"{100 * ends[0]:.1f}–{ends[1]:.1%}" if np.isfinite(ends[0]) else ""


def _lead(lead: Mean) -> str:
    low, high = (100 * end for end in lead.between(-1, 1))
    ends = f" ({low:+z.1f} to {high:+z.1f})"
    return _number(100 * lead.value, "+z.1f") + ends * (lead.error > 0)


def _p(p: float) -> str:
    return "< 0.001" if p < 0.001 else _number(p, ".2g")


def _gap(lead: Mean, other: object) -> str:
    test = f" (paired t-test, p {'= ' * (lead.p >= 0.001)}{_p(lead.p)})"
    return (
        f"{abs(100 * lead.value):.1f} points {'more' if lead.value >= 0 else 'less'} than {other}"
        + test * bool(np.isfinite(lead.p))
    )


@dataclass(frozen=True)
class Ranking:
    """Unless `ranked`, it only compares, on the part of the grid that some attack ran on."""

    track: str | None
    knowledge: str
    ranked: bool
    cells: int
    seeds: int  # the fewest that a victim has
    baseline: str | None
    standings: list[Standing]
    over_second: Mean

    @property
    def ranks(self) -> list[float]:
        """Equal scores share a rank."""
        scores = [each.score for each in self.standings]
        return [scores.index(score) + 1 if self.ranked else np.nan for score in scores]

    @property
    def lines(self) -> list[list[str]]:
        """The table under `HEADER`."""
        return [
            [
                _number(rank, ".0f"),
                each.attack + f" {PUBLISHED}" * each.published,
                f"{each.share.value:.1%}",
                _range(each.interval),
                _number(each.false, ".1%"),
                _number(each.ssim, ".2f") + ZEROS * bool(each.missed and np.isfinite(each.ssim)),
                _number(each.seconds, ".1f"),
                _lead(each.lead),
                _p(each.lead.p),
                str(each.missed),
            ]
            for rank, each in zip(self.ranks, self.standings, strict=True)
        ]

    @property
    def _given(self) -> str:
        return f"Given {KNOWS.get(self.knowledge, self.knowledge)}"

    @property
    def _where(self) -> str:
        return f"{self.cells} shared cell{'s' * (self.cells > 1)}"

    @property
    def heading(self) -> str:
        return f"{self._given}, on {self._where}" + ": a part, so no ranks" * (not self.ranked)

    @property
    def title(self) -> str:
        """Short, for a line of a narrow table."""
        given = KNOWS.get(self.knowledge, self.knowledge)
        return f"{self.track}: given {given}" if self.track and self.ranked else self.heading

    @property
    def sentence(self) -> str:
        best, *others = self.standings
        if not self.ranked:
            return f"{self.heading}."
        if not best.share.value:
            return f"{self._given}, no attack recovered an image, over {self._where}."
        level = [each.attack for each in others if each.score[0] == best.score[0]]
        role = f"is level with {', '.join(level)}" if level else "is best"
        ends = _range(best.interval)
        text = (
            f"{self._given}, {best.attack} {role if others else 'is the only attack'}: it recovers "
            f"{best.share.value:.1%} of the training images{f' ({ends})' * bool(ends)}, "
            f"over {self._where}."
        )
        gaps = []
        if others and not level and others[0].attack != self.baseline:
            gaps.append(_gap(self.over_second, others[0].attack))
        if np.isfinite(best.lead.value):
            gaps.append(_gap(best.lead, self.baseline))
        text += f" That is {', and '.join(gaps)}." * bool(gaps)
        return text + " A victim with one seed allows no interval or test." * (self.seeds == 1)


def cut_short(cells: pd.DataFrame) -> list[str]:
    """How much of its published length each attack ran, where its diagnostics say less than all."""
    lengths = []
    for attack, texts in cells[~cells.outdated & ~cells.variant].groupby("attack").diagnostics:
        shares = (json.loads(text).get("published_share") for text in texts.dropna().unique())
        known = sorted(share for share in shares if isinstance(share, int | float))
        if known and known[0] < 1:
            ends = dict.fromkeys(f"{100 * share:.3g}%" for share in (known[0], known[-1]))
            lengths.append(f"{attack} {' to '.join(ends)}")
    return [f"Share of the published length that was run: {'; '.join(lengths)}."] * bool(lengths)


def marks(rankings: Sequence[Ranking]) -> list[str]:
    """What the marks in their tables mean."""
    standings = [each for ranking in rankings for each in ranking.standings]
    zeros, published = any(e.missed for e in standings), any(e.published for e in standings)
    return [ZEROS_NOTE] * zeros + [PUBLISHED_NOTE] * published


def _once(cells: pd.DataFrame) -> pd.DataFrame:
    """A dataset, victim or attack that has several labels counts once, under its first."""
    for kind in KINDS:
        same = cells[f"{kind}_digest"] + ("" if kind == "dataset" else spelt(cells, kind))
        if kind == "attack":
            same += cells.max_candidates.astype(str) + cells.variant.astype(str)
        cells = cells.assign(**{kind: cells.groupby(same)[kind].transform("first")})
    scored_first = cells.sort_values("status", key=lambda status: status != "ok", kind="stable")
    return scored_first.drop_duplicates([*SETTING, "attack"]).sort_index()


def _standing(attack: str, own: pd.DataFrame, baseline: pd.Series | None) -> Standing:
    share, victims = Mean.of(own.share), own.groupby(level=VICTIM)
    weights = 1 / (victims.ngroups * victims.share.transform("size"))
    images = 1 / (weights**2 / own.index.get_level_values("n")).sum()
    lead = own.share - (np.nan if baseline is None else baseline.reindex(own.index))
    return Standing(
        attack,
        share,
        share.as_share(images),
        own.false_recovered.sum() / (own.decoys.sum() or np.nan),
        victims.ssim_mean.mean().mean(),
        own.attack_seconds.mean(),
        Mean.of(lead) if lead.notna().all() else Mean(np.nan),
        int((own.status != "ok").sum()),
        bool(own.published.all()),
    )


def _in_part(cells: pd.DataFrame, track: str | None, chosen: str | None) -> Iterator[Ranking]:
    """In a track, only the attacks that have every one of its cells are ranked."""
    baseline = baseline_of(cells, chosen)
    attacks = {name: rows.set_index(SETTING) for name, rows in cells.groupby("attack", sort=False)}

    def ranking(knowledge: str, field: Field) -> Ranking:
        own = {name: attacks[name][attacks[name].index.isin(field.cells)] for name in field.attacks}
        shares = attacks[baseline].share if baseline else None
        standings = [
            _standing(n, rows, None if n == baseline else shares) for n, rows in own.items()
        ]
        standings.sort(key=lambda each: each.score, reverse=True)
        best, second = (own[each.attack].share for each in (standings * 2)[:2])
        seeds = int(best.groupby(level=VICTIM).size().min())
        gap = Mean.of(best - second.reindex(best.index))
        return Ranking(track, knowledge, field.ranked, len(best), seeds, baseline, standings, gap)

    for knowledge in sorted(set(cells.knowledge), key=lambda kind: (kind != "weights", kind)):
        names = cells.attack[(cells.knowledge == knowledge) & ~cells.variant].unique()
        ran = {name: frozenset(attacks[name].index) for name in names}
        found = list(fields(ran, cells.track_size.max() if track else None))
        parts = [field for field in found if not field.ranked][:MOST_PARTS]
        yield from (ranking(knowledge, field) for field in found if field.ranked or field in parts)


def rankings(cells: pd.DataFrame, baseline: str | None = None) -> list[Ranking]:
    """Those of each track, and then those of the cells that are in none.

    A skip or a failure counts as nothing recovered. Cells that are pending, outdated, or one of
    several sets of options are left out.
    """
    cells = ended(cells[~cells.oracle_tuned])
    cells = cells.assign(share=cells.recovered / cells.n)
    parts = sorted(cells.groupby(cells.track.fillna(""), sort=False), key=lambda part: not part[0])
    return [
        each for track, part in parts for each in _in_part(_once(part), track or None, baseline)
    ]


def unranked(cells: pd.DataFrame) -> list[str]:
    """Why some rows have no rank."""
    notes = []
    if count := cells.outdated.sum():
        notes.append(f"{count} cell(s) are outdated, and are in no ranking, mean or figure.")
    if labels := list(cells.attack[cells.variant & ~cells.oracle_tuned].unique()):
        named = "; ".join(labels[:6]) + f"; and {len(labels) - 6} more" * (len(labels) > 6)
        notes.append(
            "To rank several sets of one attack's options would be tuning on the truth, so these "
            f"have no rank: {named}. Choose one set on other seeds, and run it alone."
        )
    return notes
