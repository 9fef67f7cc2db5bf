"""Passing δ down the network, from the convolutions at which it is known."""

import contextlib
from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn

from attacks.feature_maps.layers import Reader, gate_sharpness
from attacks.network.gates import SoftRelu, Stop, run_with_relus

GAIN_FLOOR = 0.01  # of the mean square gain: a channel with less says nothing of the gradient above

# From a reader, the δ that reached it and the gates of the ReLU after it, to the δ that goes on.
Revision = Callable[[Reader, Tensor, Tensor], Tensor]


@torch.enable_grad()
def backpropagate(
    network: nn.Module,
    x: Tensor,
    gates: dict[int, Tensor],
    stops: Collection[Reader],
    revise: Revision,
    wanted: list[Reader],
) -> list[Tensor]:
    """δ at the wanted readers' outputs, passed down through these ReLU gates.

    The pass halts at each of the `stops`, from the top down, and goes on with the δ that `revise`
    gives. None reaches the highest. A ReLU with no gates given has its own, made soft: it was open
    for part of training.
    """
    by_cut = {reader.cut: reader for reader in stops}
    written: dict[nn.Module, Tensor] = {}
    ends: dict[int, tuple[Tensor, Tensor]] = {}  # of the graph below a stop, and of that above it

    def gate(k: int, z: Tensor) -> Tensor:
        return gates[k] if k in gates else (z * gate_sharpness(z)).sigmoid_()

    def relu(k: int, z: Tensor) -> Tensor:
        if k in by_cut:
            ends[k] = z, z.detach().requires_grad_()
            z = ends[k][1]
        if k == max(by_cut):
            raise Stop
        return SoftRelu.apply(z, lambda z: gate(k, z))

    with contextlib.ExitStack() as hooks:
        for each in {*stops, *wanted}:
            hooks.enter_context(
                each.conv.register_forward_hook(lambda m, _, o: written.update({m: o}))
            )
        run_with_relus(network, x.clone().requires_grad_(), relu)
    outputs = [written[each.conv] for each in wanted]
    while ends:
        cut, (below, above) = ends.popitem()
        reader, slope = by_cut[cut], _gradient(above)
        (reached,) = torch.autograd.grad(below, written[reader.conv], slope, retain_graph=True)
        with torch.no_grad():
            missing = revise(reader, reached, gate(cut, above)) - reached
        inverse = reader.gain / (reader.gain**2 + GAIN_FLOOR * reader.gain.square().mean())
        if lower := [*outputs, *(end for _, end in ends.values())]:
            below.backward(slope + missing * inverse, retain_graph=True, inputs=lower)
    return [_gradient(each) for each in outputs]


def _gradient(tensor: Tensor) -> Tensor:
    """What has been passed back to a tensor, which may be nothing."""
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
