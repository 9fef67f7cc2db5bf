"""The options that say which model a user means, and how it is fed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from bench.flags import Flag


@dataclass(frozen=True)
class ModelSpec:
    """What `load_model` needs. From Python, `weights`, `base` and `initial` may be live modules."""

    weights: Any
    input_shape: Annotated[
        str | Sequence[int] | None, Flag("Of the images sought: 3x32x32.", "CxHxW")
    ] = None
    mean: Annotated[Any, Flag("Taken from pixels in [0, 1].", "VALUES|FILE.npy")] = None
    std: Annotated[Any, Flag("Then divides them.", "VALUES")] = None
    resize: Annotated[int | None, Flag("The model sees them at S x S.", "S", int)] = None
    model: Annotated[
        str | None, Flag("file.py:factory, timm:NAME, torchvision:NAME or hf:NAME.", "SPEC")
    ] = None
    key: Annotated[
        str | None, Flag("Which of the file's state dicts, such as its EMA weights.")
    ] = None
    output: Annotated[
        str | int | None, Flag("Which of several outputs has the logits.", "NAME")
    ] = None
    base: Annotated[Any, Flag("The public model that was tuned.", "SPEC|FILE")] = None
    initial: Annotated[Any, Flag("Your copy of the starting weights.", "FILE", Path)] = None
