"""All the scores of one cell: a row per training sample and decoy, their summary, a picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from torch import nn

from bench.datasets.split import FEWEST_CONTROLS, Samples
from bench.scoring.controls import near_copies, too_few
from bench.scoring.images import Matches, match_decoys, match_images
from bench.scoring.margins import margins, predictions
from bench.scoring.outputs import outputs
from bench.scoring.pictures import gallery, stages
from bench.scoring.vectors import embedding_columns, match_points

ON_MARGIN = 1.1
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scored:
    summary: dict[str, Any]
    columns: Columns
    picture: bytes


def image_columns(matches: Matches) -> Columns:
    positions = ("candidate", "rival", "identifying")
    return {name: value for name, value in vars(matches).items() if name not in positions}


def _join(members: Columns, decoys: Columns) -> Columns:
    return {name: np.concatenate([members[name], decoys[name]]) for name in members}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def summarise(columns: Columns) -> dict[str, Any]:
    member, recovered = columns["member"], columns["recovered"]
    facts: dict[str, Any] = {
        "recovered": int(recovered[member].sum()),
        "false_recovered": int(recovered[~member].sum()),
        "decoys": int((~member).sum()),
    }
    on_margin = member & (columns["relative_margin"] <= ON_MARGIN)
    has_margin = bool(on_margin.any())  # false if a training sample is misclassified
    if has_margin:
        facts |= {"on_margin": int(on_margin.sum()), "margin_recall": _mean(recovered[on_margin])}
    if "ssim" in columns:
        ssim, margin = columns["ssim"], columns["margin"][member]
        varies = np.ptp(ssim[member]) > 0 and np.ptp(margin) > 0
        facts |= {
            "identified": int(columns["identified"][member].sum()),
            "false_identified": int(columns["identified"][~member].sum()),
            "near_exact": int(columns["near_exact"][member].sum()),
            "ssim_mean": _mean(ssim[member]),
            "decoy_ssim_mean": _mean(ssim[~member]),
            "ssim_on_margin": _mean(ssim[on_margin]),
            "ssim_off_margin": _mean(ssim[member & ~on_margin]) if has_margin else None,
            "margin_correlation": float(spearmanr(margin, ssim[member])[0]) if varies else None,
        }
    if "embedding_recovered" in columns:
        facts |= {
            "embeddings_recovered": int(columns["embedding_recovered"][member].sum()),
            "embeddings_false_recovered": int(columns["embedding_recovered"][~member].sum()),
        }
    return facts


def score_cell(
    members: Samples,
    controls: Samples,
    classes: list[int],
    logits: Columns,
    attacked: Columns,
    model: nn.Module | None,
) -> Scored:
    candidates, n = attacked["candidates"], len(members.inputs)
    if members.inputs.ndim == 2:
        assert model is not None
        candidates = candidates.clip(-2, 2)
        predicted = predictions(outputs(model, candidates))
        # A decoy lies on the decision boundary, so it takes its nearest candidate's label.
        near = np.linalg.norm(controls.inputs[:, None] - candidates[:n], axis=2)
        decoy_labels = predicted[near.argmin(1)] if len(candidates) else controls.labels
        columns = _join(
            match_points(members.inputs, members.labels, candidates, predicted),
            match_points(controls.inputs, decoy_labels, candidates, predicted),
        )
        picture = stages(model, members, candidates, attacked.get("multipliers"))
    else:
        copies = near_copies(members.stored, controls.stored)
        controls = controls.take(np.flatnonzero(~copies))
        logits = logits | {"controls": logits["controls"][~copies]}
        if len(controls.labels) < FEWEST_CONTROLS:
            raise ValueError("nearly every control is a near copy of a training image")
        matches = match_images(members.stored, controls.stored, candidates)
        decoys = match_decoys(n, controls.stored, candidates)
        columns = _join(image_columns(matches), image_columns(decoys))
        picture = gallery(members.stored, controls.stored, candidates, matches)
        if model is not None and "embeddings" in attacked:
            found = embedding_columns(
                model, members.stored, controls.stored, attacked["embeddings"]
            )
            columns |= _join(*found) if found else {}

    rows = len(columns["recovered"])
    labels = np.r_[members.labels, controls.labels][:rows]
    output, margin = margins(np.r_[logits["members"], logits["controls"]][:rows], labels)
    least = margin[:n].min()
    columns |= {
        "sample_index": np.r_[members.indices, controls.indices][:rows],
        "member": np.arange(rows) < n,
        "label": np.array(classes)[labels],
        "output": output,
        "margin": margin,
        "relative_margin": margin / least if least > 0 else np.full(rows, np.nan),
    }
    facts = summarise(columns) | {"candidates": len(candidates), "controls": len(controls.labels)}
    if members.inputs.ndim > 2:
        right = predictions(logits["controls"]) == controls.labels
        by_class = [right[controls.labels == label].mean() for label in np.unique(controls.labels)]
        facts |= {
            "test_accuracy": float(np.mean(by_class)),
            "near_copies": int(copies.sum()),
            "few_controls": too_few(controls.labels, members.labels),
        }
    return Scored(facts, columns, picture)
