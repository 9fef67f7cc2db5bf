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


def test_a_grid_on_the_gpu(tmp_path):
    board = bench.run("smoke", out=tmp_path, device="cuda", datasets=["lfw-faces"]).leaderboard
    ours = board[board.attack.isin(["kkt", "span"]) & (board.status != "skipped")]
    assert len(ours) == 3 and (ours.recovered >= 7).all()
    assert ours.device.str.startswith("cuda").all()
