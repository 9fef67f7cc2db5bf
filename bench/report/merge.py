"""Joining runs without mixing what only shares a name, and summarising over seeds."""

import json
from collections.abc import Sequence

import pandas as pd
from scipy import stats

from bench.storage.results import Results
from bench.storage.tables import CELL

KINDS = ("dataset", "victim", "attack")
GROUP = ["dataset", "victim", "n", "knowledge", "max_candidates", "oracle_tuned", "attack"]
SETTING = ["dataset", "victim", "n", "seed", "max_candidates"]
SUFFIXES = r"( #[0-9a-f]{6})?( \(budget \d+\))?$"  # that `merge` adds to a label
BASELINE = "model-inversion"
MEANS = [
    "recovered",
    "false_recovered",
    "near_exact",
    "identified",
    "false_identified",
    "exposure_rate",
    "exposure_auc",
    "loss_exposure_rate",
    "embeddings_recovered",
    "ssim_mean",
    "margin_recall",
    "test_accuracy",
    "epsilon",
    "attack_seconds",
    "controls",
]


def merge(runs: Sequence[Results]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells, each once, and their samples. `cell` joins the two."""
    cells = pd.concat(
        [run.leaderboard.assign(run=i, folder=str(run.folder)) for i, run in enumerate(runs)],
        ignore_index=True,
    )
    cells["cell"] = cells.index
    samples = pd.concat([run.samples.assign(run=i) for i, run in enumerate(runs)])
    samples = samples.merge(cells[["run", *CELL, "cell"]], on=["run", *CELL])

    for kind in KINDS:
        clash = cells.groupby(kind)[f"{kind}_digest"].transform("nunique") > 1
        cells.loc[clash, kind] += " #" + cells.loc[clash, f"{kind}_digest"].str[:6]
    clash = (
        cells.groupby(["dataset", "victim", "n", "attack"]).max_candidates.transform("nunique") > 1
    )
    cells.loc[clash, "attack"] += " (budget " + cells.loc[clash, "max_candidates"].astype(str) + ")"
    lateness = (cells.status != "ok").astype(int) + (cells.status == "pending")
    scored_first = cells.loc[lateness.sort_values(kind="stable").index]
    return scored_first.drop_duplicates(CELL).sort_index(), samples


def half_interval(values: pd.Series) -> float:
    """Half the width of Student's 95% interval of the mean; NaN for a single value."""
    count = values.count()
    return float(stats.t.ppf(0.975, count - 1) * values.sem()) if count > 1 else float("nan")


def ended(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells that are not pending. One that was skipped or failed has recovered nothing."""
    cells = cells[cells.status != "pending"].astype(dict.fromkeys(MEANS, float))
    for name in ("recovered", "near_exact", "identified", "ssim_mean"):
        applies = cells.groupby("dataset")[name].transform("count") > 0
        cells.loc[(cells.status != "ok") & (applies | (name == "recovered")), name] = 0.0
    return cells


def baseline_of(cells: pd.DataFrame, chosen: str | None) -> str | None:
    """The chosen attack's label here; by default that of the strongest model inversion."""
    if chosen:
        fitting = cells.attack.str.replace(SUFFIXES, "", regex=True) == chosen
    else:
        fitting = cells.options.map(lambda text: json.loads(text)["attack"]["name"]) == BASELINE
    rows = cells[fitting.astype(bool) & ~cells.oracle_tuned.astype(bool)]
    return rows.groupby("attack").recovered.sum().idxmax() if len(rows) else None


def summarise(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per attack and victim, over the seeds that it was tried on, in rank order."""
    tried = ended(cells)
    tried = tried.assign(scored=tried.status == "ok", few_controls=tried.few_controls.eq(True))
    tried = tried[tried.groupby(GROUP).scored.transform("any")]
    baseline = tried[tried.attack == baseline_of(tried, None)].set_index(SETTING).recovered
    beside = baseline.reindex(pd.MultiIndex.from_frame(tried[SETTING])).to_numpy()
    tried["over_inversion"] = tried.recovered - beside
    # Ranks rest on the seeds that every rival has, if there are any.
    contest = GROUP[:-1]
    rivals = tried.groupby(contest).attack.transform("nunique")
    shared = tried.groupby([*contest, "seed"]).attack.transform("size") == rivals
    shared |= ~tried.assign(shared=shared).groupby(contest).shared.transform("any")
    tried["merit"] = (tried.recovered + 1e-6 * tried.ssim_mean.fillna(0)).where(shared)

    groups = tried.groupby(GROUP, sort=False)
    summary = groups[[*MEANS, "over_inversion", "merit"]].mean()
    summary["recovered_sd"] = groups.recovered.std()
    summary["ssim_interval"] = groups.ssim_mean.agg(half_interval)
    summary["seeds"] = groups.scored.sum()
    summary["seeds_tried"] = groups.size()
    summary["converged"] = groups.converged.all()
    summary["few_controls"] = groups.few_controls.any()
    summary = summary.reset_index()
    summary["rank"] = summary.groupby(contest).merit.rank(method="min", ascending=False)
    summary.loc[summary.oracle_tuned.astype(bool), "rank"] = float("nan")
    summary["place"] = summary.groupby(["dataset", "victim"], sort=False).ngroup()
    order = {
        "place": True,
        "n": True,
        "oracle_tuned": True,
        "knowledge": False,
        "max_candidates": True,
        "merit": False,
    }
    return summary.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
