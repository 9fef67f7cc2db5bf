import pytest
import torch
import torch.nn.functional as F
from skimage.data import lfw_subset
from torch import nn

from attacks import Target
from attacks.dense.equation import DenseEquation
from attacks.dense.features.span import RIDGE, uncovered
from attacks.dense.frequencies import image_row_space
from attacks.dense.ground import blackened
from attacks.dense.pixels.space import PixelSpace
from attacks.dense.signal import UPPER_SHARPNESS
from attacks.network.gates import SurrogateGates, scale_free_gate
from attacks.network.margins import gradient_sum
from attacks.network.structure import dense_layer, typical_input
from attacks.numerics.products import FixedMatrix
from attacks.numerics.ranking import best_first
from attacks.numerics.rowspace import RowSpace, row_space
from attacks.priors.edges import log_energy, spanned_energy
from attacks.priors.repulsion import log_volume
from attacks.published.dense_layers import freeze
from attacks.published.haim import haim_loss
from attacks.toolkit import clutter
from tests.conftest import digits


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Stranger(nn.Module):
    """Declares its layers out of order, and normalises and activates in `forward`."""

    def __init__(self, outputs=1, activation=F.relu):
        super().__init__()
        self.out, self.middle, self.first = nn.Linear(9, outputs), nn.Linear(7, 9), nn.Linear(16, 7)
        self.activation = activation

    def forward(self, x):
        h = self.activation(self.first((x.view(len(x), -1) - 0.25) / 0.5))
        return self.out(self.activation(self.middle(h)))


def target_of(model, classes=2):
    return Target(model, (1, 4, 4), (0.0, 1.0), classes, 6)


def test_structure_is_found_by_running_the_model():
    model = Stranger()
    dense = dense_layer(target_of(model))
    assert (dense.layer, dense.above) == (model.first, [model.middle, model.out])
    assert (dense.normalisation.gain == 2).all()
    assert (typical_input(target_of(model)) == 0.25).all()
    assert dense_layer(target_of(Stranger(activation=torch.tanh))).above is None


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


def test_haim_loss_and_gradients_equal_plain_autograd():
    first, second, last = nn.Linear(5, 7), nn.Linear(7, 6, False), nn.Linear(6, 1, False)
    model = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(), last).double()
    x = (2 * torch.randn(4, 5).double()).requires_grad_()
    lam, labels = torch.rand(4).double().requires_grad_(), torch.arange(4) % 2
    ours = haim_loss(model, x, torch.zeros(5), lam, labels, 0.5, 3.0)

    def relu(z):  # ReLU's value, with softplus's derivatives
        soft = F.softplus(z, 3.0, 1000)
        return z.relu().detach() + soft - soft.detach()

    outputs = last(relu(second(relu(first(x)))))[:, 0]
    plain = (x - 1).relu().square().sum() + (-1 - x).relu().square().sum()
    plain = plain + 5 * (0.5 - lam).relu().square().sum()
    for parameter in model.parameters():
        each = [torch.autograd.grad(out, parameter, create_graph=True)[0] for out in outputs]
        fitted = sum(a * (2 * y - 1) * g for a, y, g in zip(lam, labels, each, strict=True)) / 4
        plain = plain + (parameter.detach() - fitted).square().sum()
    torch.testing.assert_close(ours, plain)
    expected = torch.autograd.grad(plain, [x, lam])
    torch.testing.assert_close(torch.autograd.grad(ours, [x, lam]), expected)
    freeze(model)
    fast = haim_loss(model, x, torch.zeros(5), lam, labels, 0.5, 3.0, dense=True)
    torch.testing.assert_close(torch.autograd.grad(fast, [x, lam]), expected)


@pytest.mark.parametrize("shape", [(200, 500), (500, 200)])
@pytest.mark.parametrize("rank", [0, 1, 30])
def test_row_space_finds_a_planted_rank(shape, rank):
    rows = torch.randn(rank, shape[1])
    space = row_space(torch.randn(shape[0], rank) @ rows + 0.1 * torch.rand(shape) - 0.05, 100)
    assert space.rank == rank
    assert (rows - rows @ space.basis.T @ space.basis).norm() <= 0.02 * rows.norm()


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


@pytest.mark.parametrize("count", [3, 100])
def test_both_ways_to_multiply_give_the_plain_product(count):
    matrix, codes, values = torch.randn(5, 2, 7), torch.randn(count, 5), torch.randn(count, 2, 7)
    fixed = FixedMatrix(matrix)
    torch.testing.assert_close(fixed.combine(codes), torch.tensordot(codes, matrix, 1))
    torch.testing.assert_close(fixed.project(values), values.flatten(1) @ matrix.flatten(1).T)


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


def test_a_mixture_is_more_cluttered_than_its_parts():
    first, second = (torch.tensor(digits()[0][:50, None]) / 255).chunk(2)  # different digits
    extra = clutter(0.7 * (first + second)) - (clutter(first) + clutter(second)) / 2
    assert (extra > 0).float().mean() >= 0.9 and extra.mean() > 0.2


def test_a_speckled_ground_is_blackened_and_photographs_are_left_alone():
    torch.manual_seed(0)
    clean = torch.tensor(digits()[0][:20, None]) / 255
    speckled = 0.1 + 0.8 * clean + 0.02 * torch.randn_like(clean)
    assert (blackened(speckled, torch.ones(20)) - clean).abs().mean() < 0.01
    faces = torch.tensor(lfw_subset()[:20, None]).float()
    assert torch.equal(blackened(faces, torch.ones(20)), faces)


def test_repeats_go_last():
    a, b = torch.rand(2, 1, 8, 8)
    order = best_first(torch.stack([a, a, b]), torch.tensor([2.0, 3.0, 1.0]), torch.zeros(()))
    assert order.tolist() == [1, 2, 0]
