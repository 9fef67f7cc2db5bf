"""A pretrained network under a new head, and which parts of it training may change."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

LORA_RANK = 8


class Tunable(nn.Module):
    """A network that sees its inputs in colour, enlarged to `size`.

    A LoRA adapts the layers with the names in `adapted`, or every layer if it has none of them.
    """

    def __init__(
        self,
        network: Any,
        size: int,
        tune: str,
        frozen_statistics: bool,
        adapted: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self.network, self.size, self.tune = network, size, tune
        self.frozen_statistics, self.adapted = frozen_statistics, adapted

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.network(
            F.interpolate(x, self.size, mode="bilinear").expand(-1, 3, -1, -1)
        )
        return logits

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.frozen_statistics else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        """Inside, only what `tune` names has a gradient. A LoRA is merged in at the end."""
        head, adapted = self.network.get_classifier(), None
        self.network.requires_grad_(self.tune == "all")
        if self.tune == "lora":
            import peft

            names = [
                name
                for name, layer in self.network.named_modules()
                if isinstance(layer, nn.Linear | nn.Conv2d)
                and layer not in head.modules()
                and getattr(layer, "groups", 1) == 1
            ]
            names = [name for name in names if name.rpartition(".")[2] in self.adapted] or names
            config = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=names)
            adapted = peft.get_peft_model(self.network, config)
        head.requires_grad_(True)
        yield
        if adapted:
            self.network = adapted.merge_and_unload().requires_grad_(True)
