"""The statistics of exposure, and the score behind it."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bench.audit.checks.membership.rule import Membership
from bench.scoring.controls import copy_groups
from bench.scoring.exposure import exposure
from bench.scoring.margins import fit, loss_scores
from bench.scoring.membership import layer, whitening
from bench.scoring.membership.change import Files, change_scores
from bench.scoring.membership.network import Midway
from bench.scoring.outputs import outputs
from tests.conftest import digits

PIXELS, LABELS = digits()[0][:400, None].astype(np.float32) / 255, digits()[1][:400].astype(int)


def shifted(rng, members, controls, by):
    return rng.normal(size=members + controls) + by * (np.arange(members + controls) < members)


def test_the_rate_has_its_false_alarms_and_an_interval_that_covers_it():
    rng = np.random.default_rng(0)
    null = [exposure(shifted(rng, 300, 300, 0), 300) for _ in range(20)]
    assert np.mean([each.rate for each in null]) == pytest.approx(0.01, abs=0.005)
    assert min(min(each.chance, each.auc_chance) for each in null) > 0.001
    half = [exposure(shifted(rng, 300, 500, 2.326), 300) for _ in range(40)]
    assert sum(each.interval[0] < 0.5 < each.interval[1] for each in half) >= 36
    assert half[0].auc == pytest.approx(0.95, abs=0.02) and half[0].chance < 1e-9
    assert exposure(rng.normal(size=60), 30).interval is None
    assert exposure(np.zeros(400), 200).rate == 0


@pytest.mark.parametrize("controls", [20, 100, 1000])
def test_an_area_of_95_percent_is_a_leak_whatever_its_tail(controls):
    rng = np.random.default_rng(0)
    scores = np.r_[rng.uniform(0.9, 0.99, 30), rng.uniform(0, 1, controls)]
    assert Membership(exposure(scores, 30)).leaks


def test_classes_are_compared_with_their_like():
    rng = np.random.default_rng(0)
    classes = np.r_[rng.choice(3, 400, p=[0.1, 0.6, 0.3]), rng.choice(2, 1000, p=[0.9, 0.1])]
    found = exposure(rng.normal(size=1400) + 3 * classes, 400, classes)
    assert found.auc == pytest.approx(0.5, abs=0.06) and not Membership(found).leaks
    assert np.isnan(found.shares).tolist() == (classes[:400] == 2).tolist()
    assert (
        found.left_out == pytest.approx(np.mean(classes[:400] == 2))
        and 100 < found.effective_controls < 200
    )
    assert exposure(np.arange(4.0), 2, np.array([0, 0, 1, 1])) is None


def test_a_burst_is_one_group_however_long():
    noise = np.random.default_rng(0).normal(0, 0.03, (40, 1, 28, 28)).astype(np.float32)
    burst = np.r_[PIXELS[:1] + noise, np.roll(PIXELS[2:4], 1, 3)]
    groups = copy_groups(np.r_[PIXELS[:100], burst], PIXELS[100:])
    assert len(set(groups[:100])) == 100 and groups[100:].tolist() == [0] * 40 + [2, 3]


class Sequences(nn.Module):
    """It reads an image as a sequence of its rows, with the files in the second place."""

    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.Linear(28, 12), nn.Linear(12, 10)

    def forward(self, x):
        return self.head(self.rows(x[:, 0].transpose(0, 1)).relu().mean(0))


class Viewed(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


def convolutional():
    front = nn.Conv2d(1, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    return nn.Sequential(*front, nn.Conv2d(8, 8, 3, padding="same"), Viewed(), nn.Linear(1568, 10))


def trained(make, parameters=lambda model: model.parameters()):
    torch.manual_seed(0)
    model = make()
    start, step = copy.deepcopy(model).eval(), torch.optim.Adam(parameters(model), 3e-3)
    for _ in range(40):
        step.zero_grad()
        F.cross_entropy(model(torch.tensor(PIXELS[:30])), torch.tensor(LABELS[:30])).backward()
        step.step()
    return model.eval(), start


def scored(model, start, **options):
    fits = loss_scores(outputs(model, PIXELS[:230]), LABELS[:230])
    files = Files(PIXELS[:30], PIXELS[30:230], LABELS[:230], LABELS[:230], fits)
    return change_scores(model, start, files, **options)


@pytest.mark.parametrize("make", [convolutional, Sequences])
def test_the_fast_cosine_is_that_of_the_whitened_gradient(make, monkeypatch):
    monkeypatch.setattr(layer, "FEWEST_DIRECTIONS", 2000)  # so that no length is estimated
    monkeypatch.setattr(whitening, "MOST_ENTRIES", 500**2)
    x, labels = torch.tensor(PIXELS[:6]), torch.tensor(LABELS[:6])
    midway = Midway(*trained(make), x[:1])
    assert len(midway.layers) == (3 if make is convolutional else 2)
    for each, pair in zip(midway.layers, midway.factors(x, labels)[1], strict=True):
        each.observe(*pair, 6)
        signals, reads = each.sides
        each.prepare(True, 30)
        weight, expected = each.module.weight.requires_grad_(), []
        probe = each.weights["weight"][: len(weight)]
        for file in fit(midway.network(x), labels):
            (gradient,) = torch.autograd.grad(file, weight, retain_graph=True)
            white = signals.white(reads.white(gradient.flatten(1)).T)
            expected.append((gradient * probe).sum() / white.norm())
        assert torch.allclose(each.cosines(*pair)[0], torch.stack(expected), atol=2e-3)


def test_a_change_of_low_rank_is_known_for_an_adapter():
    torch.manual_seed(0)
    low, noise = torch.randn(64, 4) @ torch.randn(4, 80), torch.randn(64, 80)
    columns, rows = layer._adapter_spans(low + 0.01 * noise)
    assert torch.allclose(columns.T @ columns @ low @ rows.T @ rows, low, atol=0.05)
    assert len(rows) == 4 and layer._adapter_spans(noise) is None


def test_every_tensor_is_made_on_the_models_device():
    """A tensor that is made with no device lands on `meta`, and cannot meet the model's."""
    model, start = trained(convolutional)
    with torch.device("meta"):
        scores = scored(model, start).scores
        layer._adapter_spans(model[-1].weight.detach())
    assert exposure(scores, 30).auc > 0.9
    assert scored(model, model) is None


def test_files_that_are_done_when_time_runs_out_are_a_sample_of_both_sets():
    scores = scored(*trained(Sequences), augment=["none"], end=0).scores
    assert 0 < np.isfinite(scores[:30]).sum() < 30 and 0 < np.isfinite(scores[30:]).sum() < 200
