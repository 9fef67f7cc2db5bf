"""Learnt tensors that a graph holds outside its layers, such as position embeddings and gains.

Nothing in the file tells them from fixed numbers. A base does, since it has nearly the same values.
"""

from torch import Tensor

from bench.models.checkpoints.reading import State
from bench.models.onnx.graph import Graph

FEWEST_VALUES = 4  # fewer may be near a base's by chance
FARTHEST = 0.5  # from the base's tensor, as a share of the constant's own length


def adopt_constants(graph: Graph, spare: State) -> State:
    """Make a parameter of each constant that came from one of a base's `spare` tensors.

    Return the base's values, under the new parameters' keys.
    """
    found = {}
    for name, value in list(graph.constants.items()):
        if not value.is_floating_point() or value.numel() < FEWEST_VALUES:
            continue
        alike: list[Tensor] = [
            tensor.reshape(value.shape).float()
            for tensor in spare.values()
            if tensor.squeeze().shape == value.squeeze().shape
        ]
        nearest = min(alike, key=lambda each: float((each - value).norm()), default=None)
        if nearest is not None and (nearest - value).norm() < FARTHEST * value.norm():
            found[graph.make_parameter(name)] = nearest
    return found
