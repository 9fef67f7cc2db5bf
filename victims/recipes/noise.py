"""What everyday training varies from step to step: dropout, and flipped or cropped images."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PADDING = 1 / 8  # of the side: the usual 4 pixels of 32


@contextlib.contextmanager
def dropping(network: nn.Module, share: float) -> Iterator[None]:
    """Dropout, in training mode, before every dense layer but the first; or before the only one."""
    dense = [module for module in network.modules() if isinstance(module, nn.Linear)]
    with contextlib.ExitStack() as hooks:
        for layer in (dense[1:] or dense) if share else ():
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda own, x: F.dropout(x[0], share, own.training))
            )
        yield


def augmented(images: Tensor, kinds: Sequence[str]) -> Tensor:
    """Each image flipped by a coin, cut from a padded copy of itself, or a part of it enlarged."""
    if not kinds:
        return images
    from torchvision.transforms import v2  # it takes seconds to import

    sides = images.shape[2:]
    moves = {
        "flip": v2.RandomHorizontalFlip(),
        "crop": v2.RandomCrop(list(sides), round(PADDING * min(sides)), padding_mode="edge"),
        "resized-crop": v2.RandomResizedCrop(list(sides)),
    }
    move = v2.Compose([moves[kind] for kind in moves if kind in kinds])
    return torch.stack([move(image) for image in images])
