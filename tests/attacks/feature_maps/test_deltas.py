"""Passing δ down a network, and correcting it on the way."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.grad import conv2d_weight
from torchvision.models.resnet import BasicBlock

from attacks.feature_maps.backward import backpropagate
from attacks.feature_maps.fitting.correction import corrected_deltas
from attacks.feature_maps.fitting.equations import Equations
from attacks.feature_maps.fitting.matching import SoftNetwork
from attacks.feature_maps.layers import Reader, find_map_layers
from attacks.network.gates import run_with_relus
from tests.attacks.helpers import off_the_default_device

CHANNELS = 32


def cosine(left, right):
    return float(F.cosine_similarity(left.flatten(), right.flatten(), 0))


def residual_network(count):
    """Two blocks, their images, their layers of maps, and one true pass's gates and δ."""
    torch.manual_seed(0)
    blocks = BasicBlock(CHANNELS, CHANNELS), BasicBlock(CHANNELS, CHANNELS)
    network = nn.Sequential(nn.Conv2d(3, CHANNELS, 4, 4), nn.ReLU(), *blocks).eval()
    convs = [conv for block in blocks for conv in (block.conv1, block.conv2)]
    x, gates, written = torch.randn(count, 3, 16, 16), {}, []

    def relu(k, z):
        gates[k] = (z > 0).float()
        return z.clamp(0)

    hooks = [conv.register_forward_hook(lambda m, i, o: written.append(o)) for conv in convs]
    out = run_with_relus(network, x, relu)
    for hook in hooks:
        hook.remove()
    slopes = torch.autograd.grad(out, written + [c.weight for c in convs], torch.randn_like(out))
    changes = dict(zip(convs, slopes[4:], strict=True))
    layers = find_map_layers(network.requires_grad_(False), changes, x)
    deltas = {layer.readers[0]: each for layer, each in zip(layers, slopes, strict=False)}
    return network, x, layers, gates, deltas


def test_a_revised_delta_goes_on_down_through_the_shortcut_too():
    network, x, _, gates, deltas = residual_network(4)
    lowest, middle, _, top = deltas
    reached = {}

    def revise(reader, passed, _):
        reached[reader] = passed
        return deltas[top] if reader is top else 2 * passed

    (found,) = backpropagate(network, x, gates, [middle, top], revise, [lowest])
    assert not reached[top].any()
    torch.testing.assert_close(reached[middle], deltas[middle], atol=1e-4, rtol=0.02)
    torch.testing.assert_close(found, 2 * deltas[lowest], atol=1e-3, rtol=0.03)


@pytest.mark.parametrize(("count", "least"), [(2, 0.95), (12, 0.82), (24, 0.75)])
@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_a_correction_brings_delta_nearer_even_past_the_row_limit(count, least, scale):
    torch.manual_seed(0)
    maps, deltas, noise, gates = torch.randn(4, count, CHANNELS, 4, 4)
    maps, gates = maps.relu(), (gates > 0).float()
    conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
    change = scale * conv2d_weight(maps, conv.weight.shape, gates * deltas, padding=1)
    reader = Reader(conv, change, deltas.shape[1:], 1, torch.ones(1))
    guess = gates * (deltas + noise)  # its cosine is 0.71
    found = off_the_default_device(lambda: corrected_deltas(reader, change, maps, guess, gates))
    assert cosine(found, gates * deltas) > least and 0.5 < found.norm() / guess.norm() < 2
    for nothing in (0 * maps, guess), (maps, 0 * guess), (maps, -guess):
        assert corrected_deltas(reader, change, *nothing, gates).isfinite().all()


def test_a_full_equation_corrects_the_layers_below_and_not_itself(monkeypatch):
    network, x, layers, _, deltas = residual_network(14)
    lowest, *_, top = deltas
    guess = deltas[top] + deltas[top].std() * torch.randn_like(deltas[top])

    def refreshed():
        equations = Equations(SoftNetwork(network, x), {top: guess}, layers, False)
        equations.loss(x, [slice(None)], 0)
        return equations

    equations = refreshed()
    monkeypatch.setattr("attacks.feature_maps.fitting.equations.MOST_CORRECTED", 0.0)
    monkeypatch.setattr("attacks.feature_maps.fitting.correction.ITERATIONS", 0)
    plain, better = (cosine(e.deltas[lowest], deltas[lowest]) for e in (refreshed(), equations))
    assert equations.deltas[top].equal(guess) and better > plain + 0.05
