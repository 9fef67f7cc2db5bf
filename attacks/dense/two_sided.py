"""The first layer's equation, whitened on the neurons' side as well as on the pixels'.

Every δ lies mostly along the same few directions. There the hundreds of weak images, which have no
candidate, add up to more than any one image does. So those directions are faded out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from attacks.dense.signal import UpperNetwork
from attacks.interface import Target
from attacks.network.structure import DenseLayer
from attacks.numerics.rowspace import RowSpace

NEURON_POWER = 0.3  # a neuron's weight is its row's norm to the minus this power
NEURON_FLOOR = 0.1  # of the median norm, added to each
COMMON_DIRECTIONS = 5  # of δ, which all images share
FADED_DIRECTIONS = 15  # of δ, which are faded out
WHITENED_SHARE = 0.72  # of the row space's directions, which are made equal
WHITENING_POWER = 1.1  # how fully


class TwoSidedEquation(UpperNetwork):
    """The equation `goal` ≈ Σ share · δ inputᵀ, where each candidate's product has unit norm."""

    def __init__(self, target: Target, dense: DenseLayer, space: RowSpace) -> None:
        super().__init__(target, dense, space)
        rows, norms = self.rows, self.rows.norm(dim=1)
        self._neuron_weight = (norms + NEURON_FLOOR * norms[norms > 0].median()) ** -NEURON_POWER
        left, strength, axes = torch.linalg.svd(rows * self._neuron_weight[:, None], False)

        def fade(place: int) -> Tensor:
            return strength[place] / strength.hypot(strength[place])

        self._common, kept = left[:, :FADED_DIRECTIONS], fade(COMMON_DIRECTIONS)
        self._removed = self._common.T * (
            1 - kept[:FADED_DIRECTIONS, None] / kept[FADED_DIRECTIONS]
        )
        self._whitener = axes.T * fade(int(WHITENED_SHARE * space.rank)) ** WHITENING_POWER
        goal = self._faded(rows.T).T @ self._whitener
        self.goal = goal / goal.norm()

    def _faded(self, signal: Tensor) -> Tensor:
        signal = signal * self._neuron_weight
        return signal.addmm(signal @ self._common, self._removed, alpha=-1)

    def sides(
        self, codes: Tensor, labels: Tensor, sharpness: float, refresh: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Each candidate's δ (m, neurons) and its input, both whitened as `goal` is."""
        signal = self._faded(self.signal(codes, labels, sharpness, refresh))
        size = signal.norm(dim=1, keepdim=True).clamp(min=1e-12)
        return signal, F.normalize(self.with_one(codes) @ self._whitener) / size
