"""From each layer's cosines to one score for each file. Nothing here knows which are members."""

import numpy as np

SHRINKING = 5  # files: a class with so many has half of its median taken away
FLAT_WEIGHT = 0.1  # added to each layer's skewness, so that all count alike where none has any
OUTLIER = 5.0  # deviations past which one file would decide a layer's weight
TOP, ROUNDS, RIDGE = 0.25, 5, 0.3  # of the discriminant; less ridge trusts the top files more
FEWEST_TOP = 25
# A poor fit counts against a file, the more so the fewer layers speak. Past that quantile, a lower
# loss marks only an easy image.
FIT_WEIGHT, LONE_FIT_WEIGHT, WELL_FITTED = 0.15, 0.3, 0.6


def standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(-1, keepdims=True)) / (values.std(-1, keepdims=True) + 1e-30)


def within_classes(cosines: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Standardised, less what each class shares."""
    cosines = standard(cosines)
    for label in np.unique(classes):
        own = classes == label
        trust = own.sum() ** 2 / (own.sum() ** 2 + SHRINKING**2)
        cosines[:, own] -= trust * np.median(cosines[:, own], 1, keepdims=True)
    return standard(cosines)


def layer_weights(evidence: np.ndarray, share: float) -> np.ndarray:
    """Members stretch a telling layer's upper tail, so a layer first counts by its skewness.

    Then the files that score highest stand in for members, in a linear discriminant. That also
    takes out the noise that layers share. `share` is the members' share of the files.
    """
    evidence = evidence.clip(-OUTLIER, OUTLIER)
    weights = ((standard(evidence) ** 3).mean(1).clip(min=0) + FLAT_WEIGHT) ** 2
    count = int(min(TOP, share) * evidence.shape[1])
    for _ in range(ROUNDS if count >= FEWEST_TOP else 0):
        rest, top = np.split(evidence[:, (weights @ evidence).argsort()], [-count], 1)
        noise = np.cov(rest) + RIDGE * np.eye(len(rest))
        weights = np.linalg.solve(noise, top.mean(1) - rest.mean(1))
    return weights


def combined(
    cosines: np.ndarray, classes: np.ndarray, fits: np.ndarray, share: float
) -> np.ndarray:
    """`cosines` is (layers, files), and `fits` are the log-odds of the files' labels."""
    evidence = within_classes(cosines, classes)
    fit = standard(fits.clip(max=np.quantile(fits, WELL_FITTED)))
    weight = FIT_WEIGHT + LONE_FIT_WEIGHT / len(cosines)
    return standard(layer_weights(evidence, share) @ evidence) + weight * fit
