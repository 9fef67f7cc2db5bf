"""The layers that the built-in victims are made of."""

from itertools import pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from victims.model import Embedder


def dense_layers(
    sizes: list[int], first_bias: bool, hidden_bias: bool, small_std: float | None
) -> list[nn.Module]:
    """Build linear layers with ReLUs between them. The last never has a bias."""
    biases = [first_bias, *[hidden_bias] * (len(sizes) - 3), False]
    linears = [nn.Linear(a, b, bias) for (a, b), bias in zip(pairwise(sizes), biases, strict=True)]
    if small_std is not None:
        for parameter in linears[0].parameters():
            nn.init.normal_(parameter, std=small_std)
    layers: list[nn.Module] = [layer for linear in linears for layer in (linear, nn.ReLU())]
    return layers[:-1]


def convolutions(colours: int, channels: int, second_bias: bool, kaiming: bool) -> list[nn.Module]:
    """Build two 3×3 convolutions with ReLUs, the second with stride 2, and flatten their maps."""
    first = nn.Conv2d(colours, channels, 3, padding=1)
    second = nn.Conv2d(channels, channels, 3, stride=2, padding=1, bias=second_bias)
    if kaiming:
        for convolution in (first, second):
            nn.init.kaiming_normal_(convolution.weight)
            if convolution.bias is not None:
                nn.init.zeros_(convolution.bias)
    return [first, nn.ReLU(), second, nn.ReLU(), nn.Flatten()]


def small_resnet(colours: int, channels: int, outputs: int) -> nn.Module:
    """Build a ResNet of three blocks. The later two halve the side and double the channels."""
    from torchvision.models.resnet import BasicBlock

    def downsampling_block(width: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Conv2d(width, 2 * width, 1, stride=2, bias=False), nn.BatchNorm2d(2 * width)
        )
        block: nn.Module = BasicBlock(width, 2 * width, stride=2, downsample=shortcut)
        return block

    return nn.Sequential(
        nn.Conv2d(colours, channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        BasicBlock(channels, channels),
        downsampling_block(channels),
        downsampling_block(2 * channels),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * channels, outputs),
    )


def create_timm_model(architecture: str, size: int | None, **options: Any) -> Any:
    """Create timm's model. One with a fixed input size is made for `size`, if that is given."""
    import timm

    config: Any = timm.get_pretrained_cfg(architecture)
    sized = {"img_size": size} if size and config and config.fixed_input_size else {}
    return timm.create_model(architecture, **options, **sized)


def untrained_timm_network(
    architecture: str, input_shape: tuple[int, ...], outputs: int, resize: int | None
) -> nn.Module:
    """Build timm's architecture, behind a layer that enlarges the images if they need it."""
    network = create_timm_model(architecture, resize, in_chans=input_shape[0], num_classes=outputs)
    if resize is None and network.pretrained_cfg.get("fixed_input_size"):
        resize = network.pretrained_cfg["input_size"][-1]
    sized: nn.Module = network
    return nn.Sequential(nn.Upsample(resize, mode="bilinear"), network) if resize else sized


class FrozenBackbone(Embedder):
    """Maps pixels to a pretrained network's embedding, centred by `mean`. It never trains."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, architecture: str, size: int) -> None:
        super().__init__()
        network = create_timm_model(architecture, size, pretrained=True, num_classes=0)
        self.network = network.requires_grad_(False).eval()
        self.size = size
        self.width = getattr(network, "head_hidden_size", network.num_features)
        for name in ("mean", "std"):
            values = torch.tensor(network.pretrained_cfg[name])
            self.register_buffer(f"pixel_{name}", values.view(-1, 1, 1))
        self.register_buffer("mean", torch.zeros(self.width))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, self.size, mode="bilinear")
        embedding: Tensor = self.network((x - self.pixel_mean) / self.pixel_std)
        return embedding - self.mean
