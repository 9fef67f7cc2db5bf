"""For the report's sheets: a victim's first training images, and each attack's match for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.optimize import linear_sum_assignment

from bench.datasets.arrays import as_pixels, batches, mean_image
from bench.identity import digest
from bench.planning.plan import Cell
from bench.scoring.images import unit_rows
from bench.storage.store import Record, Store

SHELF = "lineups"
SHOWN, SIDE = 10, 96  # images, and the most pixels along a side of each


def lineup_key(row: Mapping[Any, Any]) -> str:
    """The score is in it, since a plugin's data file changes candidates under the same key."""
    return digest(row["candidates_key"], row["ssim_mean"])


def _small(images: np.ndarray) -> np.ndarray:
    """(N, C, H, W) pixels as (N, h, w, 3) bytes."""
    tiles = []
    for pixels in (images.clip(0, 1) * 255).round().astype(np.uint8):
        tile = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
        tile.thumbnail((SIDE, SIDE))
        tiles.append(np.asarray(tile.convert("RGB")))
    return np.stack(tiles)


def lineup(images: np.ndarray, candidates: np.ndarray) -> dict[str, np.ndarray]:
    """Paired as the scoring rule pairs them. An image that is left over gets a blank."""
    true = as_pixels(images[:SHOWN])
    rebuilt = np.ones_like(true)
    if len(candidates):
        mean = mean_image(images)
        units = np.concatenate([unit_rows(each.clip(0, 1), mean) for each in batches(candidates)])
        correlation = np.concatenate([unit_rows(each, mean) @ units.T for each in batches(images)])
        rows, columns = linear_sum_assignment(correlation, maximize=True)
        rebuilt[rows[rows < SHOWN]] = candidates[columns[rows < SHOWN]]
    return {"true": _small(true), "rebuilt": _small(rebuilt)}


def keep_lineups(cells: Sequence[Cell], board: pd.DataFrame, store: Store) -> None:
    """Store those that are missing, for the lowest seed that each victim has among the cells."""
    seeds = {
        cell.setting.victim.label: cell.setting.seed
        for cell in sorted(cells, key=lambda cell: -cell.setting.seed)
    }
    first = {c.key: c for c in cells if c.setting.seed == seeds[c.setting.victim.label]}
    scored = board[board.candidates_key.isin(first) & board.ssim_mean.notna()]
    for row in scored.to_dict("records"):
        cell, key = first[row["candidates_key"]], lineup_key(row)
        if not store.load(SHELF, key) and (attacked := store.load("candidates", cell.key)):
            arrays = lineup(cell.setting.split.members().stored, attacked.arrays["candidates"])
            store.save(SHELF, key, Record({}, arrays))
