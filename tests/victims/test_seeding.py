"""Seeded work leaves the caller's generators as they were, on every device."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from bench.pipeline import steps
from bench.torch_state import ATTACK_SEED
from victims.architectures import Mlp

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def attack(device):
    with steps.seeded(device):
        return torch.rand(3, device=device), np.random.rand(), random.random()


def train(device):
    images, labels = torch.ones(2, 1, 4, 4, device=device), torch.arange(2, device=device)
    Mlp(width=4, max_steps=1).train(images, labels, 2, 0)


def fail_after_seeding(device):
    """As a user's own model file or plugin may."""
    with pytest.raises(ZeroDivisionError), steps.seeded(device):
        torch.manual_seed(7)
        raise ZeroDivisionError


each_work = pytest.mark.parametrize("work", [attack, train, fail_after_seeding])


@pytest.fixture
def mock_devices(monkeypatch):
    """Makes a backend have devices whose generator's state is just its seed."""

    def mock(backend, count):
        states = {index: f"the caller's {index}" for index in range(count)}

        def seed_all(seed):
            states.update(dict.fromkeys(states, seed))

        monkeypatch.setattr(backend, "device_count", lambda: count)
        monkeypatch.setattr(backend, "get_rng_state", states.get)
        monkeypatch.setattr(backend, "set_rng_state", lambda state, at: states.update({at: state}))
        monkeypatch.setattr(backend, "manual_seed", seed_all)
        monkeypatch.setattr(backend, "manual_seed_all", seed_all, raising=False)
        return states

    return mock


@each_work
def test_the_cpus_generators_are_restored(work):
    before = torch.get_rng_state(), np.random.get_state()[1:3], random.getstate()
    work("cpu")
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[2]
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])


@each_work
def test_work_on_the_cpu_leaves_mock_gpus_alone(work, mock_devices, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    states = [mock_devices(torch.cuda, 2), mock_devices(torch.mps, 1)]
    before = [dict(each) for each in states]
    work("cpu")
    assert states == before


def test_work_on_a_mock_gpu_is_seeded_and_then_restored(mock_devices):
    states = mock_devices(torch.cuda, 2)
    before = dict(states)
    with steps.seeded("cuda:1"):
        assert states[1] == ATTACK_SEED
    assert states == before


@each_work
def test_no_seed_is_left_waiting_for_cuda_to_start(work):
    if torch.cuda.is_initialized():
        pytest.skip("CUDA has started")
    torch.manual_seed(12345)
    waiting = list(torch.cuda._lazy_seed_tracker.get_calls())
    work("cpu")
    assert any(waiting) and torch.cuda._lazy_seed_tracker.get_calls() == waiting


@needs_gpu
@each_work
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_gpus_generator_is_restored(work, device):
    torch.cuda.init()
    torch.cuda.seed_all()
    before = torch.cuda.get_rng_state_all()
    work(device)
    assert all(map(torch.equal, torch.cuda.get_rng_state_all(), before))


@needs_gpu
def test_work_on_a_gpu_repeats():
    first = attack("cuda")[0]
    torch.rand(3, device="cuda")
    assert torch.equal(attack("cuda")[0], first)


STARTS_CUDA_LATE = """
import torch
from tests.victims.test_seeding import attack, fail_after_seeding, train

torch.manual_seed(12345)
for work in (attack, train, fail_after_seeding):
    work("cpu")
assert not torch.cuda.is_initialized()
assert torch.cuda.initial_seed() == 12345
"""


@needs_gpu
def test_a_gpu_that_starts_later_has_the_callers_seed(pytestconfig):
    subprocess.run([sys.executable, "-c", STARTS_CUDA_LATE], cwd=pytestconfig.rootpath, check=True)
