"""Victims whose options meant other things when they were stored are rebuilt as they were."""

import shutil
from pathlib import Path

import pytest
import torch

import bench
from bench.pipeline import migrations
from bench.planning.catalog import Catalog
from victims.recipes.options import Recipe

RELEASE = Path(__file__).with_name("f6451ff")
PLUGIN = RELEASE / "plugin.py"  # its victim declares a `scale` of 0.5


def test_a_scale_that_training_ignored_stays_ignored(tmp_path):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    results = bench.load(run, plugins=[PLUGIN])
    cell = results.cell(attack="rows[contrast=0.1]")
    assert cell.target.model[0].scale == 1
    scores = bench.score(cell, cell.reconstruction, exposure=False)  # it checks the stored logits
    assert scores.summary["ssim_mean"] == pytest.approx(cell.row["ssim_mean"])


def test_a_scale_that_training_used_is_used_again(tmp_path):
    grid = {"datasets": ["blobs"], "victims": ["tanh"], "sizes": [4], "attacks": ["mean-image"]}
    cell = bench.run(grid, out=tmp_path / "run", plugins=[PLUGIN], quiet=True).cell()
    trial = bench.train("blobs", "tanh", 4, plugins=[PLUGIN])
    images = torch.rand(2, 1, 12, 12)
    assert cell.target.model[0].scale == 0.5
    torch.testing.assert_close(cell.target.model(images), trial.victim.model(images))


def test_epochs_that_training_ignored_do_not_stop_a_rebuild(tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(PLUGIN.read_text().replace("max_steps: int = 20", "epochs: int = 5"))
    catalog = Catalog([plugin])
    (entry,) = (each for each in catalog.entries["victim"] if each.name == "tanh")
    stored = {"optimizer": "flow", "epochs": 5}
    with pytest.raises(bench.InputError, match="need optimizer"):
        catalog.component("victim", "tanh", stored)
    assert catalog.component("victim", "tanh", migrations.victim_options(entry.cls, stored, {}))


def test_a_checkpoints_row_may_list_every_training_option():
    catalog, own = Catalog(), {"checkpoint": __file__, "train_data": str(RELEASE)}
    (entry,) = (each for each in catalog.entries["victim"] if each.name == "checkpoint")
    options = migrations.victim_options(entry.cls, Recipe().model_dump() | own, {})
    assert catalog.component("victim", "checkpoint", options).options["augment"] == []
