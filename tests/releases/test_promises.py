"""What a release stored still opens, and what was written against it still runs.

Each folder here is named after a release's commit. That release made its `run` and its `audit`:
never edit those. Its program uses only what that release's user docs show.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import bench
from bench.storage.store import Store

RELEASES = sorted(program.parent for program in Path(__file__).parent.glob("*/program.py"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.mark.slow
def test_its_program_runs_and_writes_all_that_it_wrote(release, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", release / "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for table in (*release.glob("*/*.parquet"), *release.glob("audit/*.csv")):
        read = pd.read_csv if table.suffix == ".csv" else pd.read_parquet
        old, new = read(table), read(tmp_path / table.relative_to(release))
        assert set(old.columns) <= set(new.columns), table
        assert len(old) == len(new) or table.name == "leaks.csv"  # a better attack finds more
    assert {file.name for file in release.glob("audit/*")} <= {
        file.name for file in tmp_path.glob("audit/*")
    }
    for facts in release.glob("audit/*.json"):
        old, new = (json.loads(each.read_text()) for each in (facts, tmp_path / "audit/audit.json"))
        assert old.keys() <= new.keys()
    old, new = (np.load(folder / "audit/candidates.npz") for folder in (release, tmp_path))
    for name in old.files:
        assert (old[name].dtype, old[name].shape[1:]) == (new[name].dtype, new[name].shape[1:])


def test_its_audit_opens_whole(release, tmp_path, cli):
    audit = shutil.copytree(release / "audit", tmp_path / "audit")
    stored = {file: file.read_bytes() for file in audit.iterdir()}
    assert np.load(audit / "candidates.npz")["images"].shape == (8, 1, 12, 12)
    assert len(pd.read_parquet(audit / "scores.parquet")) == 4
    for picture in audit.glob("*.png"):
        Image.open(picture).load()

    status, printed = cli("report", audit)
    assert status == 0, printed
    assert re.search(rf"recovered +{len(pd.read_csv(audit / 'leaks.csv'))}\b", printed)
    for facts in release.glob("audit/audit.json"):
        assert re.search(rf"verdict +{json.loads(facts.read_text())['verdict']}\b", printed)
    assert (audit / "comparison.html").is_file()
    assert {file: file.read_bytes() for file in stored} == stored


@pytest.mark.slow
def test_its_run_opens_whole(release, tmp_path, cli):
    run = shutil.copytree(release / "run", tmp_path / "run")
    results = bench.load(run)
    for name in ("leaderboard", "samples"):
        stored = pd.read_parquet(run / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(results, name)[stored.columns], stored)
    records = list(run.glob("*/*.safetensors"))
    assert {record.parent.name for record in records} >= {"victims", "candidates", "scores"}
    assert all(Store(run).load(record.parent.name, record.stem) for record in records)
    for row in results.leaderboard.query("status == 'ok'").itertuples():
        cell = bench.load(run).cell(row.dataset, row.victim, row.n, row.seed, row.attack)
        assert len(cell.candidates) == row.candidates
        assert not torch.equal(cell.weights["1.1.weight"], cell.initial_weights["1.1.weight"])
    assert cli("report", run)[0] == 0
    assert "rows[contrast=0.1]" in (run / "report.html").read_text()
