"""Training, attacking and scoring."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import bench
from attacks import Reconstruction
from attacks.rewinding.search import rewind
from tests.benchmarks.conftest import DATASET, timed, victim
from victims.recipes import flow


def recovered(trial, found):
    return bench.score(trial, found).summary["recovered"]


@pytest.mark.parametrize(("name", "n"), [("mlp", 100), ("cnn", 20)])
def test_training(once, name, n):
    assert once(bench.train, DATASET, name, n)[1].victim.converged


@pytest.mark.parametrize(("name", "n", "attack"), [("mlp", 100, "kkt"), ("cnn", 20, "span")])
def test_attacking(once, figures, name, n, attack):
    trial = victim(name, n)
    figures["seconds"], found = once(bench.attack, trial, attack)
    figures["recovered"] = recovered(trial, found)
    assert figures["recovered"] >= (19 if name == "cnn" else 40)


def test_strides_in_training(once, figures, monkeypatch):
    """The first 2,000 steps at n = 500, in strides and one by one."""
    recipe = {"name": "mlp", "max_steps": 2000}
    strided = once(bench.train, DATASET, recipe, 500)[1].victim
    monkeypatch.setattr(flow, "MIN_STRIDING_N", 10**6)
    single = bench.train(DATASET, recipe, 500).victim
    figures["times as fast"] = single.seconds / strided.seconds
    ours, theirs = (each.model[1][1].weight for each in (strided, single))
    figures["difference of the first layers"] = ((ours - theirs).norm() / theirs.norm()).item()


def test_rewinding(once, figures):
    figures["seconds"], found = once(rewind, victim("mlp-everyday", 100).victim.model)
    assert not found.missing


def test_a_step_of_kkt(once, figures):
    """The difference between a long run and a short one, against a large matrix product."""
    trial, steps = victim("mlp", 100), 300
    short, long = ({"name": "kkt", "effort": "quick", "steps": 10 + s} for s in (0, steps))
    seconds = once(bench.attack, trial, long)[0] - timed(bench.attack, trial, short)[0]
    operations = []
    for attack in (short, long):
        # The counter does not know oneDNN's products, so count the same ones without it.
        with FlopCounterMode(display=False) as counter, torch.backends.mkldnn.flags(enabled=False):
            bench.attack(trial, attack)
        operations.append(counter.get_total_flops())
    square = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / min(timed(torch.mm, square, square)[0] for _ in range(5))
    packed = square.to_mkldnn()
    other = (
        2 * 2048**3 / min(timed(torch.nn.functional.linear, packed, packed)[0] for _ in range(5))
    )
    figures["milliseconds"] = 1000 * seconds / steps
    figures["share of the matrix-multiply rate"] = (operations[1] - operations[0]) / seconds / peak
    figures["share of oneDNN's rate"] = (operations[1] - operations[0]) / seconds / other


def test_scoring(benchmark):
    trial = victim("mlp", 100)
    truth = torch.tensor(trial._split.members().inputs)
    found = Reconstruction(torch.cat([truth, torch.rand_like(truth)]))
    assert benchmark(recovered, trial, found) == 100
