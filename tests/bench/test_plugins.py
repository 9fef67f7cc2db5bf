"""A plugin's result follows all of its code and files, and no plugin can end a run."""

import json

import pandas as pd
import pytest
import torch

import bench
from bench.identity import local_sources, stream
from tests.conftest import write_plugin

LEVEL = "return Reconstruction(noise(target), diagnostics={'level': %s})"


def levels(results):
    return [json.loads(text)["level"] for text in results.leaderboard.diagnostics]


@pytest.mark.slow
def test_plugins_keep_their_own_helpers(no_report, grid, tmp_path):
    plugins = []
    for level, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"LEVEL = {level}")
        plugins.append(write_plugin(tmp_path / name / "p.py", **{name: LEVEL % "self.level"}))
        text = plugins[-1].read_text().replace("= 1.0", "= helper.LEVEL")
        plugins[-1].write_text(f"import helper{text}")
    results = bench.run(grid, out=tmp_path / "out", plugins=plugins, attacks=["a", "b"], quiet=True)
    assert levels(results) == [0, 1]
    assert [json.loads(o)["attack"]["level"] for o in results.leaderboard.options] == [0, 1]


@pytest.mark.slow
def test_data_files_and_modules_loaded_by_name_make_cells_stale(no_report, grid, tmp_path):
    bodies = {
        "data": LEVEL % "int(open(os.path.join(os.path.dirname(__file__), 'level.txt')).read())",
        "named": "import importlib; " + LEVEL % "importlib.import_module('hidden').LEVEL",
    }
    options = {"plugins": [write_plugin(tmp_path / "p.py", **bodies)], "attacks": list(bodies)}
    runs = []
    for level in (1, 2, 2):
        (tmp_path / "level.txt").write_text(str(level))
        (tmp_path / "hidden.py").write_text(f"LEVEL = {level}")
        runs.append(bench.run(grid, out=tmp_path / "out", quiet=True, **options))
        assert levels(runs[-1]) == [level, level]
    pd.testing.assert_frame_equal(runs[1].leaderboard, runs[2].leaderboard)


def test_a_packages_init_is_part_of_its_modules_code(tmp_path):
    (tmp_path / "pack").mkdir()
    for name, text in {
        "p.py": "import pack.part",
        "pack/part.py": "",
        "pack/__init__.py": "",
    }.items():
        (tmp_path / name).write_text(text)
    for start in ("p.py", "pack/part.py"):
        assert "pack/__init__.py" in local_sources(tmp_path / start, tmp_path)


@pytest.mark.parametrize("text", ["import os; os._exit(0)", "import os; os.abort()"])
def test_a_plugin_that_ends_the_process_on_import(cli, grid_file, tmp_path, text):
    (tmp_path / "fatal.py").write_text(text)
    status, printed = cli("run", "--grid", grid_file(), "--plugin", "fatal.py", "--dry-run")
    assert status == 0 and "it ends the process" in printed


@pytest.mark.slow
def test_bad_text_and_a_bad_victim_cost_only_their_rows(cli, grid_file, tmp_path):
    bodies = {
        "fails": r"raise ValueError('\ud800 \x1b[2J')",
        "skips": r"raise NotApplicable('\udc00')",
    }
    plugin = write_plugin(tmp_path / "p.py", **bodies)
    victim = "class V(victims.architectures.Mlp):\n    def unsuited(self, shape): 1 / 0"
    plugin.write_text(f"{plugin.read_text()}\nimport victims\n@victims.register('bad')\n{victim}")
    attacks = r'["fails", "skips", { name = "mean-image", label = "\u001b[31mred" }]'
    grid = grid_file(attacks=attacks, victims='["bad", { name = "mlp", width = 8, max_steps = 2 }]')
    status, printed = cli("run", "--grid", grid, "--plugin", plugin, "--out", "out")
    board = bench.load(tmp_path / "out").leaderboard
    assert board.status.tolist() == ["failed"] * 4 + ["skipped", "ok"]
    assert status == 1 and "ZeroDivisionError" in printed and "\x1b" not in printed


SEED_READER = """
import random, numpy, torch
from attacks import Attack, Reconstruction, register

@register("seeds")
class Seeds(Attack):
    def reconstruct(self, target):
        seen = [AT_IMPORT, torch.initial_seed(), random.random(), numpy.random.rand()]
        return Reconstruction(torch.rand(1, *target.input_shape), diagnostics={"seen": seen})

AT_IMPORT = torch.initial_seed()
"""


@pytest.mark.slow
def test_an_attacks_seed_says_nothing_of_the_cells(no_report, grid, tmp_path):
    (plugin := tmp_path / "seeds.py").write_text(SEED_READER)
    options = {"plugins": [plugin], "attacks": ["seeds"], "seeds": [1, 2], "quiet": True}
    board = bench.run(grid, out=tmp_path / "run", **options).leaderboard
    first, second = (json.loads(each)["seen"] for each in board.diagnostics)
    assert first[1:] == second[1:]
    assert not {stream(seed, "training") for seed in (1, 2)} & {*first, *second}
    before = torch.initial_seed()
    bench.train(grid["datasets"][0], grid["victims"][0], 4, seed=1)
    assert torch.initial_seed() == before
