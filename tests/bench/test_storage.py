"""What a folder keeps from one run to the next, and gives back."""

import shutil

import pytest
import torch

import bench
from bench import machine
from tests.conftest import TINY, write_plugin


@pytest.mark.slow
def test_a_narrower_rerun_keeps_the_other_rows_and_load_gives_their_cells(
    no_report, grid, tmp_path, cli
):
    plugin = write_plugin(tmp_path / "p.py", mine="return Reconstruction(noise(target))")
    options = {"out": tmp_path / "out", "plugins": [plugin], "quiet": True, "threads": 1}
    bench.run(grid, sizes=[4, 6], attacks=["mine", "weight-rows"], **options)
    plugin.write_text(plugin.read_text().replace("noise(target))", "noise(target) / 2)"))
    bench.run(grid, attacks=["mine"], **options)
    results = bench.load(tmp_path / "out")
    board = results.leaderboard
    assert board.status.tolist() == ["ok"] * 4 and len(results.samples) == 40
    assert board.reason.notna().tolist() == [False, False, True, False]  # `mine` at 6 is outdated
    assert all((results.folder / name).exists() for name in board.picture)
    assert len(list(results.folder.glob("starts/*"))) == 1

    cell, trial = results.cell(n=6, attack="weight-rows"), bench.train(grid["datasets"][0], TINY, 6)
    torch.testing.assert_close(
        cell.weights, dict(trial.victim.model.state_dict()), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(cell.initial_weights, dict(trial.victim.initial_model.state_dict()))
    assert cell.candidates.shape == (12, 1, 28, 28)
    with pytest.raises(bench.InputError, match="also give attack"):
        results.cell(n=6)

    (tmp_path / "other").mkdir()
    shutil.copy(tmp_path / "out/leaderboard.parquet", tmp_path / "other")
    status, printed = cli("report", "out", "--out", "other")
    assert (
        status == 2 and "holds a run" in printed and not (tmp_path / "other/report.html").exists()
    )


def test_a_containers_limit_sets_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max")
    assert machine.memory_gb() > 0.5 and machine.cores() >= 1
    (tmp_path / "memory.max").write_text(str(2**29))
    assert machine.memory_gb() == 0.5
