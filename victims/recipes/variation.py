"""What training varies at random: dropout, flipped or cropped images, and wrong labels."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CROP_PADDING = 1 / 8  # of the side: the usual 4 pixels of 32


@contextlib.contextmanager
def dropout_added(network: nn.Module, share: float) -> Iterator[None]:
    """Add dropout before every dense layer but the first, or before the only one."""

    def drop(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return F.dropout(inputs[0], share, layer.training)

    dense = [module for module in network.modules() if isinstance(module, nn.Linear)]
    with contextlib.ExitStack() as hooks:
        if share:
            for layer in dense[1:] or dense:
                hooks.enter_context(layer.register_forward_pre_hook(drop))
        yield


def augmented(images: Tensor, kinds: Sequence[str]) -> Tensor:
    """Return the images, each flipped, shifted or cropped at random, as `kinds` says."""
    if not kinds:
        return images
    from torchvision.transforms import v2  # it takes seconds to import

    sides = list(images.shape[2:])
    transforms = {
        "flip": v2.RandomHorizontalFlip(),
        "crop": v2.RandomCrop(sides, round(CROP_PADDING * min(sides)), padding_mode="edge"),
        "resized-crop": v2.RandomResizedCrop(sides),
    }
    transform = v2.Compose([transforms[kind] for kind in transforms if kind in kinds])
    return torch.stack([transform(image) for image in images])


def mislabelled(labels: Tensor, num_classes: int, share: float) -> Tensor:
    """Return the labels, with that share of them changed to another class."""
    wrong = torch.randperm(len(labels))[: round(share * len(labels))].to(labels.device)
    shift = torch.randint(1, num_classes, wrong.shape).to(labels.device)
    return labels.index_put((wrong,), (labels[wrong] + shift) % num_classes)
