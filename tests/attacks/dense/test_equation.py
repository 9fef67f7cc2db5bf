"""A dense layer's equation, its row space and its priors, each against a plain way."""

import pytest
import torch
import torch.nn.functional as F
from skimage.data import lfw_subset

from attacks.dense.equation import DenseEquation
from attacks.dense.features.span import RIDGE, uncovered
from attacks.dense.frequencies import image_row_space
from attacks.dense.ground import blackened
from attacks.dense.pixels.space import PixelSpace
from attacks.dense.signal import UPPER_SHARPNESS
from attacks.network.gates import SurrogateGates, scale_free_gate
from attacks.network.margins import gradient_sum
from attacks.network.structure import dense_layer
from attacks.numerics.products import FixedMatrix
from attacks.numerics.rowspace import RowSpace, row_space
from attacks.priors.edges import log_energy, spanned_energy
from attacks.priors.repulsion import log_volume
from tests.attacks.helpers import Stranger, target_of
from tests.conftest import digits


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("path", ["chain", "autograd"])
def test_row_space_path_equals_the_general_path(classes, path):
    model = Stranger(1 if classes == 2 else classes)
    for layer in (model.first,):  # equal row norms, so both paths soften the same gates
        norms = torch.cat([layer.weight, layer.bias[:, None]], 1).norm(dim=1).detach()
        layer.weight.data /= norms[:, None]
        layer.bias.data /= norms
    target = target_of(model, classes)
    dense = dense_layer(target)
    if path == "autograd":
        dense = type(dense)(model, dense.layer, None, dense.normalisation)
    space = RowSpace(model.first.weight.detach(), torch.eye(16), torch.ones(16), 0.0)
    equation = DenseEquation(target, dense, space, whitening=0.5)
    x, labels, multipliers = torch.rand(6, 1, 4, 4), torch.arange(6) % classes, torch.rand(6)

    codes = dense.features(x)
    fast = equation.fitted(codes, equation.signal(codes, labels, UPPER_SHARPNESS), multipliers)
    with SurrogateGates(lambda z: scale_free_gate(z, UPPER_SHARPNESS)):
        logits = model(x)
    weight, bias = gradient_sum(logits, labels, multipliers, list(model.first.parameters()))
    general = equation.neuron_weight[:, None] * torch.cat([weight, bias[:, None]], 1)
    torch.testing.assert_close(fast, general @ equation.whitener, rtol=1e-3, atol=1e-6)


def test_the_uneven_noise_of_sparse_weights_is_not_signal():
    mask = torch.rand(300, 400) < torch.linspace(0.05, 0.95, 300)[:, None]
    weight = torch.randn(300, 400) * mask
    assert row_space(weight, 100).rank > 10
    assert image_row_space(weight, (1, 20, 20), 100).rank <= 2


def test_low_frequencies_show_images_that_noise_hides():
    images = F.interpolate(torch.tensor(digits()[0][:10, None]) / 255, 64, mode="bilinear")
    mixing = torch.linalg.qr(torch.randn(200, 10)).Q
    weight = 28 * mixing @ F.normalize(images.flatten(1)) + torch.randn(200, 4096)
    assert image_row_space(weight, (1, 64, 64), 50).rank >= row_space(weight, 50).rank + 2


def test_gradients_written_by_hand_equal_autograd():
    edge = torch.randn(3, 2, 9, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda e: log_energy(e, 0.1, 0.7), edge)
    codes, atoms = torch.randn(4, 3).double().requires_grad_(), edge.detach()
    plain = log_energy(torch.tensordot(codes, atoms, 1), 0.1, 0.7)
    torch.testing.assert_close(spanned_energy(codes, FixedMatrix(atoms), 0.1, 0.7), plain)
    assert torch.autograd.gradcheck(
        lambda c: spanned_energy(c, FixedMatrix(atoms), 0.1, 0.7), codes
    )
    pixels = PixelSpace(dense_layer(target_of(Stranger())), torch.randn(3, 16).double())
    assert torch.autograd.gradcheck(pixels.out_of_bounds, codes)
    rows = torch.randn(4, 6, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda r: log_volume(r, 0.1), rows)
    basis = torch.linalg.qr(torch.randn(6, 3).double()).Q.T
    unit = F.normalize(rows)
    gram = unit @ unit.T + RIDGE * torch.eye(4)
    plain = (1.01 - (basis @ unit.T @ gram.inverse() @ unit @ basis.T).diag()).log().sum()
    ours = uncovered(rows, rows.square().sum(1), rows @ basis.T)
    torch.testing.assert_close(*(torch.autograd.grad(value, rows) for value in (ours, plain)))


def test_a_speckled_ground_is_blackened_and_photographs_are_left_alone():
    torch.manual_seed(0)
    clean = torch.tensor(digits()[0][:20, None]) / 255
    speckled = 0.1 + 0.8 * clean + 0.02 * torch.randn_like(clean)
    assert (blackened(speckled, torch.ones(20)) - clean).abs().mean() < 0.01
    faces = torch.tensor(lfw_subset()[:20, None]).float()
    assert torch.equal(blackened(faces, torch.ones(20)), faces)
