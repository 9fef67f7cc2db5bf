"""Scoring for what has no SSIM: 2D points, and a backbone's embeddings."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bench.scoring.images import beats_rival, unit_rows

POINT_RADIUS = 0.05
EMBEDDING_CORRELATION = 0.75


def match_points(
    points: np.ndarray, labels: np.ndarray, candidates: np.ndarray, predicted: np.ndarray
) -> dict[str, np.ndarray]:
    """Only the first n candidates count, since a dense ring would hit every point."""
    distances = cdist(points, candidates[: len(points)])
    rows, columns = linear_sum_assignment(distances)
    distance, recovered = np.full(len(points), np.nan), np.zeros(len(points), bool)
    distance[rows] = distances[rows, columns]
    recovered[rows] = (distance[rows] <= POINT_RADIUS) & (predicted[columns] == labels[rows])
    return {"distance": distance, "recovered": recovered}


def match_embeddings(
    truth: np.ndarray, controls: np.ndarray, candidates: np.ndarray
) -> dict[str, np.ndarray]:
    """The rule for images, with correlation in the place of SSIM."""
    mean = truth.mean(0)
    units = unit_rows(candidates, mean)
    correlations = unit_rows(truth, mean) @ units.T
    rows, columns = linear_sum_assignment(correlations, maximize=True)
    correlation, rival = np.zeros(len(truth)), np.zeros(len(truth))
    correlation[rows] = correlations[rows, columns]
    rival[rows] = (units[columns] @ unit_rows(controls, mean).T).max(1)
    recovered = (correlation >= EMBEDDING_CORRELATION) & beats_rival(correlation, rival)
    return {"embedding_correlation": correlation, "embedding_recovered": recovered}
