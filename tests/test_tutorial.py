"""Follows docs/plugins.md, and installs the project away from its checkout."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

import bench
from tests.conftest import run_command

ROOT = Path(__file__).parents[1]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)


def install(source, site):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, source], check=True)


def test_the_tutorial_with_an_installed_copy(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    install(ROOT, site)
    work.mkdir()
    for name, text in (
        ("row_clusters.py", blocks("python")[0]),
        ("pyproject.toml", blocks("toml")[0]),
    ):
        assert text == (ROOT / "examples/plugin" / name).read_text()
        (work / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": str(site)}
    for line in "".join(blocks("sh")).splitlines():
        if line == "pip install .":
            install(work, site)
            continue
        done = run_command(*shlex.split(line)[1:], cwd=work, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "row-clusters  (row_clusters (trainrecon-example))" in done.stdout
    assert (site / "bench/grids/default.toml").exists()
    board = pd.read_parquet(work / "results/smoke/leaderboard.parquet")
    assert board[board.attack == "row-clusters"].status.tolist() == ["ok", "skipped"]


def test_the_victim_dataset_and_notebook_examples(tmp_path, capsys):
    _, plugin, notebook = blocks("python")
    (tmp_path / "more.py").write_text(plugin)
    victim = {"name": "tanh", "stop_loss": 0.01}
    trial = bench.train("static", victim, 6, plugins=[tmp_path / "more.py"])
    assert bench.score(trial, bench.attack(trial, "ntk")).summary["recovered"] >= 1
    exec(notebook, {})
    assert int(capsys.readouterr().out) >= 9
