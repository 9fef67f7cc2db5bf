"""What a solver is given: the options, the target, and facts that are each found on first use."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from attacks.dense.change import trained_adaptively, trained_change
from attacks.dense.ground import ground_column
from attacks.dense.two_sided import FADED
from attacks.interface import Target
from attacks.network.structure import DenseLayer, first_flat_layer, only_head_tuned
from attacks.numerics.rowspace import RowSpace, row_space
from attacks.options import Effort, KktOptions
from attacks.priors.edges import coherence

UNTRAINED = 1e-5  # of the weights: a smaller change is rounding
# Per independent pixel in use. A larger span also holds strokes that are sparser than any image.
UNMIXABLE, SLACK = 0.75, 1.2  # a few more still do better than being cut
LEADING = 40  # directions that the pixels are counted in, alike, so that none of them dominates


@dataclass(frozen=True)
class Case:
    """`target.initial_model`, if known, holds αθ₀. A higher `coarseness` supposes fewer images."""

    options: KktOptions
    target: Target
    coarseness: float = 1.0

    @classmethod
    def of(cls, attack: Effort, target: Target) -> "Case":
        """An option that the attack lacks has its default."""
        target.model.requires_grad_(False)
        return cls(KktOptions(**attack.model_dump(include=set(KktOptions.model_fields))), target)

    @property
    def images(self) -> bool:
        return len(self.target.input_shape) == 3

    @cached_property
    def flat(self) -> DenseLayer | None:
        return first_flat_layer(self.target)

    @property
    def hidden(self) -> bool:
        return bool(self.flat and self.flat.hidden)

    @property
    def dense(self) -> DenseLayer:
        """The first dense layer, where the route has made sure of one."""
        assert self.flat
        return self.flat

    @property
    def raw(self) -> bool:
        """Whether that layer reads the inputs themselves."""
        return bool(self.flat and self.flat.normalisation)

    @property
    def width(self) -> float:
        """What that layer reads, in values for each of the input's."""
        return self.dense.layer.in_features / math.prod(self.target.input_shape)

    @cached_property
    def head_only(self) -> bool:
        return bool(self.images and self.flat and only_head_tuned(self.target, self.flat))

    @cached_property
    def weight(self) -> Tensor:
        """That layer's weight, less its start if that is known."""
        return trained_change(self.target, self.dense)[0]

    @property
    def known(self) -> bool:
        """Whether the change of a hidden dense layer is known, in a model of images."""
        return bool(self.images and self.hidden and self.target.initial_model)

    @property
    def unchanged(self) -> bool:
        return bool(self.weight.norm() <= UNTRAINED * self.dense.layer.weight.norm())

    @cached_property
    def adaptive(self) -> bool:
        return trained_adaptively(self.target, self.weight)

    @cached_property
    def ground(self) -> Tensor | None:
        return ground_column(self.weight) if min(self.target.input_shape[1:]) > 1 else None

    @cached_property
    def space(self) -> RowSpace:
        return row_space(self.weight, self.target.max_candidates)

    @cached_property
    def unmixable(self) -> int:
        """The most directions that unmixing alone can tell apart."""
        varying = self.weight if self.ground is None else self.weight - self.ground[:, None]
        varying = torch.linalg.svd(varying, full_matrices=False).Vh[:LEADING]
        sizes = varying.norm(dim=0)
        rough = 1 - coherence(varying.reshape(1, -1, *self.target.input_shape[1:]))
        spots = float(rough * sizes.sum() ** 2 / sizes.square().sum())
        return max(FADED + 1, round(UNMIXABLE * spots))

    @property
    def too_many_to_unmix(self) -> bool:
        return self.known and self.space.rank > SLACK * self.unmixable
