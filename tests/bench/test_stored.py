"""A stored cell is attacked and scored as a fresh one is, and a user's checkpoint is a victim."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import bench
from attacks import Target
from bench.planning.request import prepare
from tests.conftest import digits

MODEL = """
from torch import nn

def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 2))
"""


def run(grid, out, **options):
    return bench.run(grid, out=out, threads=torch.get_num_threads(), quiet=True, **options)


@pytest.mark.slow
def test_a_stored_cell_repeats_its_row(no_report, grid, data_file, tmp_path):
    data, kkt = shutil.copy(data_file, tmp_path / "mine.npz"), {"name": "kkt", "steps": 5}
    run(grid, tmp_path / "run", datasets=[str(data)], attacks=[kkt, "prior-only"], seeds=[3])
    folder = shutil.move(tmp_path / "run", tmp_path / "moved")
    cell = bench.load(folder).cell(attack="kkt")
    assert isinstance(cell, bench.Trial) and (cell.n, cell.seed) == (4, 3)
    assert cell.victim.loss == cell.row["train_loss"]
    assert isinstance(cell.target, Target) and cell.target.max_candidates == 8
    assert cell.target.initial_model is None and cell.target.public_images is None
    torch.testing.assert_close(dict(cell.target.model.state_dict()), cell.weights, atol=0, rtol=0)
    assert len(bench.load(folder).cell(attack="prior-only").target.public_images)
    assert torch.equal(bench.attack(cell, kkt).candidates, cell.candidates)
    summary, names = bench.score(cell, cell.reconstruction).summary, ["ssim_mean", "exposure_auc"]
    assert [summary[name] for name in names] == [cell.row[name] for name in names]
    assert str(tmp_path) not in cell.row["options"]

    arrays = dict(np.load(data))
    np.savez(data, images=arrays["images"][::-1], labels=arrays["labels"][::-1])
    for cause in ("have changed since the run", "run its grid into that folder again"):
        cell = bench.load(folder).cell(attack="kkt")
        found = bench.attack(cell, "weight-rows")  # which needs no image
        with pytest.raises(bench.InputError, match=cause):
            bench.score(cell, found)
        Path(data).unlink(missing_ok=True)


@pytest.mark.parametrize("release", ["f6451ff", "c343b2f"])
def test_a_cell_of_a_release_can_be_attacked(release):
    folder = Path(__file__).parents[1] / "releases" / release
    board = bench.load(folder / "run").leaderboard
    rows = board[board.status == "ok"].drop_duplicates("victim")
    for row in rows.itertuples():
        labels = row.dataset, row.victim, row.n, row.seed, row.attack
        cell = bench.load(folder / "run", plugins=[folder / "plugin.py"]).cell(*labels)
        assert bench.attack(cell, "mean-image").candidates.shape[1:] == cell.candidates.shape[1:]
    with pytest.raises(bench.InputError, match="name its file in bench.load's `plugins`"):
        bench.attack(bench.load(folder / "run").cell(*labels), "mean-image")


@pytest.fixture
def own(tmp_path):
    """The entry of a model that was trained on six digits, outside the benchmark."""
    (tmp_path / "model.py").write_text(MODEL)
    exec(MODEL, scope := {})
    images, labels = digits()[0][:80], digits()[1][:80] % 2
    np.savez(tmp_path / "train.npz", images=images[:6], labels=labels[:6])
    np.savez(tmp_path / "unseen.npz", images=images[6:], labels=labels[6:])
    torch.manual_seed(0)
    torch.save((model := scope["net"]()).state_dict(), tmp_path / "start.pt")
    for _ in range(60):
        logits = model(torch.tensor(images[:6]) / 255)
        nn.functional.cross_entropy(logits, torch.tensor(labels[:6]).long()).backward()
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
        model.zero_grad()
    torch.save(model.state_dict(), tmp_path / "mine.pt")
    files = {"checkpoint": "mine.pt", "model": "model.py:net", "train_data": "train.npz"}
    return {key: str(tmp_path / name) for key, name in files.items()} | {"input_shape": "1x28x28"}


@pytest.mark.slow
def test_a_checkpoint_is_a_victim(no_report, own, tmp_path):
    usual = 'checkpoint = "mine.pt", model = "model.py:net", input_shape = "1x28x28", '
    usual += 'train_data = "train.npz", control_data = "unseen.npz"'
    (grid := tmp_path / "grid.toml").write_text(
        f'victims = [{{ {usual} }}, {{ label = "told", initial = "start.pt", {usual} }}]\n'
        'attacks = [{ name = "ntk", effort = "quick" }]\nseeds = [1, 2]'
    )
    results = run(grid, tmp_path / "run")
    blind, told = results.leaderboard.itertuples()
    assert (blind.dataset, blind.victim, blind.n, blind.status) == ("train", "mine", 6, "skipped")
    assert told.recovered >= 4 and not told.false_recovered and told.exposure_auc > 0.9
    assert str(tmp_path) not in told.options + told.data_source
    members = results.samples[results.samples.member].sort_values("sample_index")
    assert members.label.tolist() == [-1, 1] * 3

    with pytest.raises(bench.InputError, match="runs .*model.py: name it"):
        bench.attack(bench.load(tmp_path / "run").cell(victim="told"), "mean-image")
    cell = bench.load(tmp_path / "run", plugins=[tmp_path / "model.py"]).cell(victim="told")
    assert bench.score(cell, cell.reconstruction).summary["ssim_mean"] == told.ssim_mean
    shutil.copy(tmp_path / "start.pt", tmp_path / "mine.pt")
    with pytest.raises(bench.InputError, match="have changed since the run"):
        bench.attack(results.cell(victim="told"), "mean-image")


@pytest.mark.slow
def test_a_checkpoints_controls_and_key(own, grid, tmp_path):
    def only_cell():
        (cell,) = prepare(grid, None, [], datasets=["mnist-5k"], victims=[own]).cells
        return cell

    first = only_cell()
    split = first.setting.split
    assert (
        first.title == "mnist-5k mine n=6 seed=0 mean-image" and len(split.control_indices) > 1500
    )
    assert len(set(split.pool.originals)) == 6 + len(split.control_indices)
    state = torch.load(own["checkpoint"])
    torch.save(state | {"3.bias": state["3.bias"] + 1e-3}, own["checkpoint"])
    assert only_cell().key != first.key


@pytest.mark.parametrize(
    ("changes", "axes", "cause"),
    [
        ({"epochs": 3, "optimizer": "sgd"}, {}, "is not trained here, so it takes no epochs"),
        ({"train_data": "absent"}, {}, "absent does not exist"),
        ({}, {"datasets": ["mnist-5k", "lfw-faces"]}, "Give it control_data"),
        ({}, {"datasets": ["lfw-faces"]}, "needs control_data.* holds only 0 of those 6"),
        ({"input_shape": "3x28x28"}, {}, "does not fit the model"),
    ],
)
def test_a_bad_checkpoint_is_refused(own, grid, changes, axes, cause):
    with pytest.raises(bench.InputError, match=cause):
        prepare(grid, None, [], victims=[own | changes], **axes)


def test_a_grid_that_trains_needs_its_sizes(grid):
    del grid["sizes"]
    with pytest.raises(bench.InputError, match="'sizes' is required"):
        prepare(grid, None, [])
