"""The options of timm's builder that a checkpoint was made with, found by trying them.

Each try builds the network without memory for its tensors, and compares their shapes.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch

from bench.models.checkpoints.layers import aligned, misfits
from bench.models.checkpoints.reading import State
from bench.models.checkpoints.sizes import likely_sides

Options = dict[str, Any]
# Options that leave a mark on the tensors. They are tried in this order, and each that helps stays.
MARKING: tuple[Options, ...] = (
    {"in_chans": 1},
    {"global_pool": "avg"},
    {"global_pool": "avg", "class_token": False},
    {"global_pool": "token"},
    {"global_pool": "map"},
    {"global_pool": "catavgmax"},
    {"aux_logits": True},
)


def sketch_of(name: str, options: Options) -> Any:
    """Build one of timm's models with shapes, and no values."""
    import timm

    with torch.device("meta"):
        return timm.create_model(name, **options)


def _distance(sketch: Any, state: State) -> int:
    """Count the tensors that do not fit by name, and those whose shape the other side lacks."""
    own = sketch.state_dict()
    ours, theirs = (Counter(t.shape for t in each.values() if t.ndim) for each in (own, state))
    return len(misfits(own, aligned(state, own))) + ((ours - theirs) + (theirs - ours)).total()


def _classes(sketch: Any, state: State) -> Iterator[Options]:
    heads = sketch.pretrained_cfg["classifier"]
    head = heads if isinstance(heads, str) or not heads else heads[0]
    if (weight := aligned(state, sketch.state_dict()).get(f"{head}.weight")) is not None:
        yield {"num_classes": len(weight)}


def _sizes(sketch: Any, state: State) -> Iterator[Options]:
    own, side = sketch.state_dict(), sketch.pretrained_cfg["input_size"][-1]
    for each in likely_sides(own, aligned(state, own), side):
        yield {"img_size": each}


def options_shown(name: str, options: Options, fixed: Options, state: State) -> Options:
    """Add to `options` those under which the state fits better. The `fixed` ones always hold."""
    sketch = sketch_of(name, options | fixed)
    distance = _distance(sketch, state)
    for proposals in (_classes, lambda *_: MARKING, _sizes):
        for proposal in list(proposals(sketch, state)):
            if not distance or proposal.keys() <= fixed.keys():
                continue
            try:
                other = sketch_of(name, options | proposal | fixed)
            except Exception:  # a builder refuses an option that it lacks in any way
                continue
            if (nearer := _distance(other, state)) < distance:
                sketch, distance, options = other, nearer, options | proposal
    return options | fixed
