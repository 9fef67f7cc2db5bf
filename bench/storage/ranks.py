"""The one rule of rank, and which cells may have one. Every table and page takes it from here."""

import json
from collections.abc import Sequence

import pandas as pd

from bench.storage.schemas import KINDS, OUTDATED

DIGITS = 12  # means that agree to so many places are equal
# A cell is ranked only against those with the same trained victim, knowledge and budget.
CELL_CONTEST = [
    *("dataset", "dataset_digest", "victim", "victim_digest", "n", "seed"),
    *("knowledge", "max_candidates"),
]


def merit(recovered: float, ssim_mean: float | None) -> tuple[float, float]:
    """Return what attacks are ordered by: how much they recover and, if that is equal, the SSIM."""
    return round(recovered, DIGITS), 0.0 if pd.isna(ssim_mean) else round(ssim_mean or 0, DIGITS)


def rank(rows: pd.DataFrame, contest: Sequence[str] = ()) -> pd.Series:
    """Rank each row by merit among those with its values of `contest`. Equals share a rank."""
    merits = list(map(merit, rows.recovered, rows.ssim_mean))
    position = {each: index for index, each in enumerate(sorted(set(merits)))}
    order = pd.Series([position[each] for each in merits], rows.index, float)
    rivals = order.groupby([rows[name] for name in contest]) if contest else order
    return rivals.rank(method="min", ascending=False)


def annotate(board: pd.DataFrame) -> pd.DataFrame:
    """Add to a leaderboard the columns that `variants` and the report work with.

    Each kind gets its registered name, as `attack_name`, and its options as JSON, as
    `attack_options`. `stored_label` keeps the attack's label, which a report may add to.
    `track` and `reference` are set later, for the cells of a protocol.
    """
    parsed = {text: json.loads(text) for text in set(board.options)}
    columns = {}
    for kind in KINDS:
        names = {text: each[kind]["name"] for text, each in parsed.items()}
        options = {text: json.dumps(each[kind]) for text, each in parsed.items()}
        columns[f"{kind}_name"] = board.options.map(names)
        columns[f"{kind}_options"] = board.options.map(options)
    return board.astype({"oracle_tuned": bool}).assign(
        **columns,
        stored_label=board.attack,
        outdated=board.reason.isin([OUTDATED]),
        track=None,
        reference=False,
        variant=False,
    )


def variants(cells: pd.DataFrame) -> pd.Series:
    """Mark the cells of attacks that were tried on one victim with several sets of options.

    To rank those would be to let the truth pick the options. That holds for a sweep, and as much
    for labels written by hand. Only a set that alone bears the attack's own name is exempt, since
    it was singled out beforehand.
    """
    current = cells[~cells.outdated]
    same_attack = [current[name] for name in ("dataset", "victim", "n", "attack_name")]
    own_name = (current.stored_label == current.attack_name) | current.reference
    own_name &= ~current.variant
    sets = current.attack_options.groupby(same_attack).transform("nunique")
    named_sets = current.attack_options.where(own_name).groupby(same_attack).transform("nunique")
    chosen = (sets > 1) & ~(own_name & (named_sets == 1))
    anywhere = chosen.groupby([current.track.fillna(""), current.attack]).transform("any")
    return cells.variant | anywhere.reindex(cells.index, fill_value=False).astype(bool)


def cell_ranks(cells: pd.DataFrame) -> pd.Series:
    """Rank each cell that is scored and current, unless the truth may have picked its options."""
    rivals = (cells.status == "ok") & ~cells.outdated & ~cells.variant & ~cells.oracle_tuned
    return rank(cells[rivals], CELL_CONTEST).reindex(cells.index)
