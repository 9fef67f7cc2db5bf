"""Random flips leave two maps of each image. One picture must then explain both."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

COMPARED_SIDE = 24  # of the small copies that are compared
MEAN_WINDOW = 7  # the side of the local mean that is taken away
LEAST_LIKENESS = 0.35  # of an image and its twin
LEAST_LEAD = 1.5  # that likeness, over the image's likeness to any other


def detail(images: Tensor, side: int, window: int) -> Tensor:
    """The images shrunk to side × side, less their local mean."""
    small = F.adaptive_avg_pool2d(images, side)
    return small - F.avg_pool2d(small, window, 1, window // 2, count_include_pad=False)


@dataclass(frozen=True)
class Mirrors:
    """Pairs of mirror images. `twin` (n,) is each one's partner, or itself if it has none."""

    twin: Tensor

    @classmethod
    def among(cls, images: Tensor) -> "Mirrors":
        """The pairs among the images (n, C, H, W); none, unless over a third have a twin."""
        small = detail(images, COMPARED_SIDE, MEAN_WINDOW)
        plain, flipped = (F.normalize(each.flatten(1)) for each in (small, small.flip(3)))
        alike = (plain @ flipped.T).fill_diagonal_(-1)
        likeness, twin = alike.max(1)
        others = alike.scatter(1, twin[:, None], -1).amax(1)
        own = torch.arange(len(images), device=images.device)
        sure = likeness > (LEAST_LEAD * others).clamp(min=LEAST_LIKENESS)
        paired = sure & sure[twin] & (twin[twin] == own)
        # A few chance pairs are likelier than a few flipped images.
        return cls(twin.where(paired & (paired.float().mean() > 1 / 3), own))

    @property
    def first(self) -> Tensor:
        """True for one image of each pair, and for each that is alone."""
        return torch.arange(len(self.twin), device=self.twin.device) <= self.twin

    def tied(self, images: Tensor) -> Tensor:
        """The images, with each one averaged with its flipped twin."""
        alone = torch.arange(len(self.twin), device=self.twin.device) == self.twin
        return images.where(alone[:, None, None, None], (images + images[self.twin].flip(3)) / 2)
