"""Training images differ from each other, so candidates are kept apart."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.numerics.products import identity


def log_volume(rows: Tensor, jitter: float, lengths: Tensor | None = None) -> Tensor:
    """log det(jitter·I + AᵀA) up to a constant: high if the rows point different ways.

    A is the rows, each scaled to its entry of `lengths`, or to 1.
    """
    unit = F.normalize(rows) if lengths is None else F.normalize(rows) * lengths[:, None]
    gram = unit @ unit.T if len(unit) < unit.shape[1] else unit.T @ unit
    with torch.no_grad():
        factor = torch.linalg.cholesky_ex(gram + jitter * identity(gram)).L
        half = torch.linalg.solve_triangular(factor, identity(gram), upper=False)
    # d log det M = tr(M⁻¹ dM), which is cheaper than differentiating the factorisation.
    return 2 * factor.diagonal().log().sum() + (half.T @ half * (gram - gram.detach())).sum()
