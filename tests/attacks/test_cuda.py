import warnings

import pytest
import torch

import bench

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def synchronisations(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)


def train(name, **options):
    return bench.train("lfw-faces", {"name": name, "width": 300, **options}, 10, 5, device="cuda")


@pytest.mark.parametrize("victim", ["mlp", "cnn"])
def test_training_steps_do_not_wait_for_the_device(victim):
    few, many = (synchronisations(lambda s=s: train(victim, max_steps=s)) for s in (10, 210))
    assert few > 0 and many - few < 10


@pytest.mark.parametrize(
    ("victim", "attack"),
    [
        ("mlp", "kkt"),
        ("mlp", "kkt-haim"),
        ("mlp", "model-inversion"),
        ("cnn", "span"),
        ("cnn", "kkt"),
    ],
)
def test_attack_steps_do_not_wait_for_the_device(victim, attack):
    trained = train(victim)
    few, many = (
        synchronisations(lambda s=s: bench.attack(trained, {"name": attack, "steps": s}))
        for s in (10, 110)
    )
    assert few > 0 and many - few < 10


def test_a_grid_recovers_as_much_on_the_gpu(tmp_path):
    cpu, gpu = (
        bench.run(
            "smoke", out=tmp_path / device, device=device, datasets=["lfw-faces"]
        ).leaderboard.query("attack in ('kkt', 'span') and status != 'skipped'")
        for device in ("cpu", "cuda")
    )
    assert len(gpu) == 3 and gpu.recovered.sum() >= 20
    assert (gpu.recovered.to_numpy() >= cpu.recovered.to_numpy() - 2).all()
    assert gpu.device.str.startswith("cuda").all()
