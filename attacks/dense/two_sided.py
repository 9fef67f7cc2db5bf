"""The first layer's equation, whitened on the neurons' side as well as on the pixels'.

Every δ lies mostly along the same few directions. There the hundreds of weak images, which have no
candidate, add up to more than any one image does. So those directions are faded out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.signal import Gates
from attacks.interface import Target
from attacks.network.structure import DenseLayer
from attacks.numerics.rowspace import RowSpace

NEURON_POWER, NEURON_FLOOR = 0.3, 0.1  # of a row's norm, in its weight; against the median norm
COMMON, FADED = 5, 15  # directions of δ: those that all images share, and all that are faded
WHITENED, POWER = 0.72, 1.1  # the share of the directions that are made equal, and how fully


class TwoSidedEquation(Gates):
    """`goal` ≈ Σ share · δ inputᵀ, where each candidate's product has unit norm."""

    def __init__(self, target: Target, dense: DenseLayer, space: RowSpace) -> None:
        super().__init__(target, dense, space)
        rows, norms = self.rows, self.rows.norm(dim=1)
        self._neuron_weight = (norms + NEURON_FLOOR * norms[norms > 0].median()) ** -NEURON_POWER
        left, strength, axes = torch.linalg.svd(rows * self._neuron_weight[:, None], False)

        def fade(place: int) -> Tensor:
            return strength[place] / strength.hypot(strength[place])

        self._common, kept = left[:, :FADED], fade(COMMON)
        self._removed = self._common.T * (1 - kept[:FADED, None] / kept[FADED])
        self._whitener = axes.T * fade(int(WHITENED * space.rank)) ** POWER
        goal = self._faded(rows.T).T @ self._whitener
        self.goal = goal / goal.norm()

    def _faded(self, signal: Tensor) -> Tensor:
        signal = signal * self._neuron_weight
        return signal.addmm(signal @ self._common, self._removed, alpha=-1)

    def sides(
        self, codes: Tensor, labels: Tensor, sharpness: float, refresh: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Each candidate's δ and its input, as `goal` has them."""
        signal = self._faded(self.signal(codes, labels, sharpness, refresh))
        size = signal.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return signal, F.normalize(self.with_one(codes) @ self._whitener) / size
