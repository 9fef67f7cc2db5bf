"""The built-in victims. Importing them registers them, and does not import torch."""

from victims.architectures.everyday import Convnet, MlpEveryday
from victims.architectures.paper import Cnn, CnnBias, Mlp, MlpBias
from victims.architectures.pretrained import Backbone, Finetune
from victims.architectures.standard import ResNet, Timm

__all__ = [
    "Backbone",
    "Cnn",
    "CnnBias",
    "Convnet",
    "Finetune",
    "Mlp",
    "MlpBias",
    "MlpEveryday",
    "ResNet",
    "Timm",
]
