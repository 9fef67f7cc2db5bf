"""ONNX's operators that pick, place or resample values. They are called as those of `operators`."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

Attributes = dict[str, Any]
INTERPOLATIONS = {b"linear": "bilinear", b"cubic": "bicubic"}


def gather_nd(a: Attributes, x: Tensor, places: Tensor) -> Tensor:
    return x[places.unbind(-1)]


def gather_elements(a: Attributes, x: Tensor, places: Tensor) -> Tensor:
    axis = a.get("axis", 0)
    return x.gather(axis, places % x.shape[axis])


def scatter_nd(a: Attributes, x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return x.index_put(places.unbind(-1), values, a.get("reduction") == b"add")


def resize(
    a: Attributes, x: Tensor, _: Any = None, scales: Any = None, sizes: Any = None
) -> Tensor:
    """Resample the last two axes, in one of the ways that PyTorch has."""
    mode, corners = (
        a.get("mode", b"nearest"),
        a.get("coordinate_transformation_mode", b"half_pixel"),
    )
    if sizes is None:
        target: Attributes = {"scale_factor": scales.tolist()[-2:]}
    else:
        target = {"size": sizes.tolist()[-2:]}
    if mode == b"nearest":
        return F.interpolate(
            x, **target, mode="nearest" if corners == b"asymmetric" else "nearest-exact"
        )
    options = {"align_corners": corners == b"align_corners", "antialias": bool(a.get("antialias"))}
    return F.interpolate(x, **target, mode=INTERPOLATIONS[mode], **options)  # type: ignore[arg-type]


def space_to_depth(a: Attributes, x: Tensor) -> Tensor:
    size = a["blocksize"]
    blocks = F.pixel_unshuffle(x, size).unflatten(1, (-1, size**2))
    return blocks.transpose(1, 2).flatten(1, 2)
