"""The report's figures: one small panel per victim, so that they reflow and can be cited apart."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, NullLocator, StrMethodFormatter
from matplotlib.transforms import ScaledTranslation

from bench.report.figures import margins, sheets, sweeps
from bench.report.figures.panels import (
    COLOURS,
    STYLE,
    AttackStyles,
    Panel,
    PanelPlan,
    line_style,
    plot,
    render_panel,
    weights_only,
)
from bench.report.leaderboard import ended

__all__ = ["COLOURS", "Section", "draw_figures"]

MOST_PANELS = 12  # in a section
MOST_VICTIMS = 24  # in a panel
VICTIM = ["dataset", "victim"]
DODGE = 0.06  # inches
STAR_NOTE = " A star marks an attack that is given more than the weights."


@dataclass(frozen=True)
class Section:
    """One figure of the report: its panels, and how many more were `left_out`."""

    anchor: str
    title: str
    caption: str
    panels: list[Panel]
    left_out: int


def _dodged(axes: Axes, index: int, count: int) -> Any:
    """Return a transform that moves a series a little sideways, so that equal counts stay apart."""
    shift = ScaledTranslation(DODGE * (index - (count - 1) / 2), 0, axes.figure.dpi_scale_trans)
    return axes.transData + shift


class _SummaryPlots:
    """The plots of the leaderboard's means: against n, against time and against accuracy."""

    def __init__(self, cells: pd.DataFrame, styles: AttackStyles) -> None:
        self.cells, self.styles = cells, styles
        self.victims = {victim: i for i, victim in enumerate(dict.fromkeys(cells.victim))}

    def plans(
        self, draw: Callable[..., None], rows: pd.DataFrame, keys: list[str]
    ) -> Iterator[PanelPlan]:
        """Plan a panel for each group of rows that share those keys."""
        for values, part in rows.groupby(keys, sort=False):
            named = zip(keys, values, strict=True)
            title = " · ".join(f"n = {value}" if key == "n" else value for key, value in named)
            cells = self.cells.merge(part[["dataset", "victim", "n"]].drop_duplicates())
            yield plot(title, cells, partial(draw, rows=part))

    def size(self, axes: Axes, rows: pd.DataFrame) -> None:
        """Draw each attack's count, and its range over seeds, against n."""
        series, sizes = self.styles.series(rows.sort_values("n")), sorted(rows.n.unique())
        axes.set(xscale="log", xlim=(sizes[0] / 1.3, sizes[-1] * 1.3))
        for index, (own, style) in enumerate(series):
            style["transform"] = _dodged(axes, index, len(series))
            axes.plot(own.n, own.recovered, linewidth=1.3, clip_on=False, **style)
            ends = own.recovered_least, own.recovered_most
            axes.vlines(own.n, *ends, style["color"], transform=style["transform"])
        axes.plot(sizes, sizes, color="#999999", linewidth=0.8, linestyle="--", gid="all n images")
        axes.set(xlabel="training images, n", ylabel="images recovered")
        axes.set_ylim(0, max(1, 1.15 * rows.recovered_most.max()))
        axes.set_xticks(sizes[:: 1 + len(sizes) // 8])
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))

    def time(self, axes: Axes, rows: pd.DataFrame) -> None:
        """Draw each attack's count against the seconds that it took."""
        seconds = rows.attack_seconds.clip(lower=0.01)
        for own, style in self.styles.series(rows):
            style.update(linestyle="", markersize=7)
            axes.plot(seconds[own.index], own.recovered, clip_on=False, **style)
        axes.set(xscale="log", xlabel="attack seconds", ylabel=f"recovered of {rows.n.max()}")
        axes.set(
            xlim=(seconds.min() / 4, seconds.max() * 4),
            ylim=(0, max(1, 1.08 * rows.recovered.max())),
        )
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))

    def accuracy(self, axes: Axes, rows: pd.DataFrame) -> None:
        """Draw each victim's count under the best attack, against its test accuracy."""
        ranked, most = weights_only(rows).query("rank == 1"), rows.groupby("victim").recovered.max()
        best = ranked.loc[ranked.groupby("victim", sort=False).recovered.idxmax()].head(
            MOST_VICTIMS
        )
        for row in best.sort_values("victim", key=lambda v: v.map(self.victims)).itertuples():
            style = line_style(self.victims[row.victim])
            style.update(markersize=6.5, linestyle="", clip_on=False)
            axes.plot(row.test_accuracy, row.recovered, gid=row.victim, **style)
            if (top := most[row.victim]) > row.recovered:
                axes.vlines(row.test_accuracy, row.recovered, top, style["color"], ":", lw=0.7)
                style.update(marker="_")
                axes.plot(row.test_accuracy, top, **style)
        axes.set(xlabel="test accuracy", ylabel="recovered by the best attack")
        axes.set_ylim(0, max(1, 1.08 * most.max()))
        axes.set_xlim(best.test_accuracy.min() - 0.02, best.test_accuracy.max() + 0.02)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _with_several_sizes(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary.groupby(VICTIM).n.transform("nunique") > 1]


def _at_fullest_size(summary: pd.DataFrame) -> pd.DataFrame:
    """Keep each victim's rows at the largest n of those that have the most attacks."""
    counted = summary.assign(attacks=summary.groupby([*VICTIM, "n"]).n.transform("size"))
    fullest = counted.sort_values(["attacks", "n"]).drop_duplicates(VICTIM, keep="last")
    return summary.merge(fullest[[*VICTIM, "n"]])


def _with_rival_victims(summary: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of the victims that share a dataset and an n with another."""
    rivals = weights_only(summary).dropna(subset=["test_accuracy", "rank"])
    rivals = rivals[rivals.groupby(["dataset", "n"]).victim.transform("nunique") > 1]
    rows = summary.merge(rivals[[*VICTIM, "n"]].drop_duplicates())
    return rows.sort_values(["dataset", "n"], kind="stable")


def _section(anchor: str, title: str, caption: str, plans: Iterable[PanelPlan]) -> Section:
    """Draw the first of the planned panels, and count the others."""
    planned = list(plans)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        panels = [
            render_panel(f"{anchor} {number:02}", plan)
            for number, plan in enumerate(planned[:MOST_PANELS], 1)
        ]
    return Section(anchor, title, caption, panels, len(planned) - len(panels))


def draw_figures(
    cells: pd.DataFrame, samples: pd.DataFrame, summary: pd.DataFrame
) -> list[Section]:
    """Draw each section that has something to show."""
    cells, summary = ended(cells[~cells.oracle_tuned]), summary[~summary.oracle_tuned]
    scored, styles = cells[cells.status == "ok"], AttackStyles(summary)
    plots = _SummaryPlots(cells, styles)
    sections = [
        _section(
            "margin",
            "SSIM against margin",
            margins.CAPTION + STAR_NOTE,
            margins.plans(scored, samples, styles),
        ),
        _section(
            "sheet",
            "The same images under each attack",
            sheets.CAPTION + STAR_NOTE,
            sheets.plans(scored, samples),
        ),
        _section(
            "size",
            "Recovered against n",
            f"The mean over seeds, and their range, for each victim that has several n.{STAR_NOTE}",
            plots.plans(plots.size, _with_several_sizes(summary), VICTIM),
        ),
        _section("sweep", "Sweeps", sweeps.CAPTION, sweeps.plans(cells)),
        _section(
            "time",
            "Recovered against time",
            f"At the largest n that has the most attacks. Up and to the left is better.{STAR_NOTE}",
            plots.plans(plots.time, _at_fullest_size(summary), [*VICTIM, "n"]),
        ),
        _section(
            "accuracy",
            "Recovered against test accuracy",
            "Each victim under the best attack that knows only its weights. A dash shows where "
            "an attack that is ranked apart does better.",
            plots.plans(plots.accuracy, _with_rival_victims(summary), ["dataset", "n"]),
        ),
    ]
    return [section for section in sections if section.panels]
