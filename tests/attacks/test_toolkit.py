"""What the toolkit lends to plugins."""

import copy
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch import nn

from attacks import Attack, NotApplicable, Reconstruction, Target, toolkit
from attacks.auto import Auto
from attacks.auto.single_run import Rewind
from tests.attacks.helpers import scores
from tests.conftest import digits, trial


def test_a_plugin_unmixes_with_the_toolkit():
    class Unmix(Attack):
        def reconstruct(self, target):
            shapes = toolkit.unmix(target, toolkit.row_space(target))
            shapes = torch.cat([shapes, -shapes])
            images = (shapes / shapes.amax((1, 2, 3), keepdim=True)).clamp(0, 1)
            order = toolkit.best_first(target, images, (-toolkit.clutter(images)).exp())
            return Reconstruction(images[order])

    assert scores(trial("mlp", center=0.0), Unmix())["recovered"] >= 7


def test_a_mixture_is_more_cluttered_than_its_parts():
    first, second = (torch.tensor(digits()[0][:50, None]) / 255).chunk(2)  # different digits
    extra = (
        toolkit.clutter(0.7 * (first + second))
        - (toolkit.clutter(first) + toolkit.clutter(second)) / 2
    )
    assert (extra > 0).float().mean() >= 0.9 and extra.mean() > 0.2


def briefly_trained(width):
    """The target of an MLP with so many hidden neurons, and its start."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, 2))
    start = copy.deepcopy(model)
    images = torch.tensor(digits()[0][:4, None]) / 255
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), torch.arange(4) % 2).backward()
        optimizer.step()
    return Target(model, (1, 28, 28), (0.0, 1.0), 2, 8), start


def no_rewinding():
    return mock.patch("attacks.rewinding.search._attempts", side_effect=AssertionError)


@pytest.mark.slow
def test_rewind_gives_the_initial_weights_and_no_attack_seeks_them_again():
    target, start = briefly_trained(80)
    torch.testing.assert_close(toolkit.rewind(target)[1].weight, start[1].weight, atol=1e-4, rtol=0)
    survey = Auto().survey(target)
    target = replace(target, found_start=survey.found_start)
    with no_rewinding():
        assert toolkit.rewind(target) is survey.start
        for kind in (Auto, Rewind):
            assert kind(effort="quick", steps=2).reconstruct(target).initial_model is survey.start


def test_rewind_gives_none_for_a_small_network_and_no_attack_tries_again():
    target, _ = briefly_trained(8)
    assert toolkit.rewind(target) is None
    target = replace(target, found_start=Auto().survey(target).found_start)
    with no_rewinding():
        assert toolkit.rewind(target) is None
        assert Auto(effort="quick", steps=2).reconstruct(target).initial_model is None
        with pytest.raises(NotApplicable, match="no layer has"):
            Rewind().reconstruct(target)


def test_rewind_still_tries_if_auto_had_no_use_for_the_start():
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 2))
    target = Target(model, (1, 28, 28), (0.0, 1.0), 2, 8)
    target = replace(target, found_start=Auto().survey(target).found_start)
    with no_rewinding(), pytest.raises(AssertionError):
        toolkit.rewind(target)
