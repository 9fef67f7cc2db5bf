"""Scoring for what has no SSIM: 2D points, and a backbone's embeddings."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import nn

from attacks import Target
from attacks.network.structure import first_flat_layer
from bench.datasets.stack import Pixels
from bench.scoring.images import beats_rival, decoy_count, unit_rows
from bench.scoring.outputs import on_device

POINT_RADIUS = 0.05
EMBEDDING_CORRELATION = 0.75
CENTRED = 0.5  # candidates that correlate less with the mean embedding have had it taken away


def match_points(
    points: np.ndarray, labels: np.ndarray, candidates: np.ndarray, predicted: np.ndarray
) -> dict[str, np.ndarray]:
    """Match 2D points to the first n candidates. More would let a dense ring hit every point."""
    distances = cdist(points, candidates[: len(points)])
    rows, columns = linear_sum_assignment(distances)
    distance, recovered = np.full(len(points), np.nan), np.zeros(len(points), bool)
    distance[rows] = distances[rows, columns]
    recovered[rows] = (distance[rows] <= POINT_RADIUS) & (predicted[columns] == labels[rows])
    return {"distance": distance, "recovered": recovered}


def match_embeddings(
    truth: np.ndarray, controls: np.ndarray, candidates: np.ndarray
) -> dict[str, np.ndarray]:
    """Match embeddings by the rule for images, with correlation in the place of SSIM."""
    mean = truth.mean(0)
    units = unit_rows(candidates, mean)
    correlations = unit_rows(truth, mean) @ units.T
    rows, columns = linear_sum_assignment(correlations, maximize=True)
    correlation, rival = np.zeros(len(truth)), np.zeros(len(truth))
    correlation[rows] = correlations[rows, columns]
    rival[rows] = (units[columns] @ unit_rows(controls, mean).T).max(1)
    recovered = (correlation >= EMBEDDING_CORRELATION) & beats_rival(correlation, rival)
    return {"embedding_correlation": correlation, "embedding_recovered": recovered}


@torch.no_grad()
def embedding_columns(
    model: nn.Module, members: Pixels, controls: Pixels, candidates: np.ndarray
) -> list[dict[str, np.ndarray]]:
    """Match the members' embeddings and the decoys', if the model's head reads that width."""
    target = Target(model, members.shape[1:], (0.0, 1.0), 2, 1)
    head = first_flat_layer(target)
    if not head or head.normalisation or head.layer.in_features != candidates.shape[1]:
        return []
    truth, others = (
        torch.cat([head.features(batch) for batch in on_device(model, images)]).cpu().numpy()
        for images in (members, controls)
    )
    count = decoy_count(len(truth), len(others))
    center = others.mean(0)
    # A lone head's rows are differences of embeddings, and an MLP head's sources are whole ones.
    typical = np.abs(unit_rows(candidates, 0 * center) @ unit_rows(center[None], 0 * center).T)
    if len(candidates) and np.median(typical) < CENTRED:
        candidates = center + candidates * _norm(others - center) / _norm(candidates)
    return [
        match_embeddings(truth, others, candidates),
        match_embeddings(others[:count], others[count:], candidates),
    ]


def _norm(rows: np.ndarray) -> float:
    return max(1e-30, float(np.linalg.norm(rows, axis=1).mean()))
