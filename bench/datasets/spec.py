"""The options that say which files a user's model was trained on, and which it never saw."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from bench.flags import Flag

Part = Literal["train", "control"]


@dataclass(frozen=True)
class DataSpec:
    """Where the files are. From Python, `transform` may also be a function of a Pillow image."""

    train_data: Annotated[
        str | Path | None, Flag("An .npz or a folder, to score against.", type=Path)
    ] = None
    control_data: Annotated[
        str | Path | None, Flag("Images that the model never saw.", type=Path)
    ] = None
    transform: Annotated[
        Any,
        Flag(
            "How files get the shape; by default the model's own way, or crop.",
            "crop|squash|FILE.py:NAME",
        ),
    ] = None
