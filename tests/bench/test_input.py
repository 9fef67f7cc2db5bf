"""Grids as people write them, and every kind of bad input to `run`."""

import subprocess
import sys

import numpy as np
import pytest

from bench.planning.request import prepare
from tests.conftest import write_plugin


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"attacks": '["ktt"]'}, "unknown attack 'ktt'; did you mean 'kkt'"),
        ({"victims": '["mpl"]'}, "did you mean 'mlp'"),
        ({"datasets": '["mnist5k"]'}, "did you mean 'mnist-5k'"),
        (
            {"attacks": '[{ name = "kkt", step = 5 }]'},
            "unknown option 'step'; did you mean 'steps'",
        ),
        ({"attacks": '[{ name = "kkt", steps = "5" }]'}, "option steps = '5'"),
        ({"attacks": '[{ name = "kkt", steps = [1, 2] }]'}, "option steps = [1, 2]"),
        ({"attacks": '[{ name = "kkt", steps = { sweep = [] } }]'}, "a sweep must be"),
        ({"attacks": '["kkt", { name = "kkt", steps = 3 }]'}, "give one a label"),
        ({"attacks": '[{ name = "kkt", only = { victims = ["x"] } }]'}, "unknown label 'x'"),
        ({"victims": '[{ name = "mlp", momentum = 0.9 }]'}, 'need optimizer = "sgd"'),
        ({"victims": '[{ name = "mlp", weight_noise = 1e300 }]'}, "less than or equal"),
        ({"baseline": '"mean"'}, "unknown baseline"),
        ({"size": "[4]"}, "unknown key 'size'; did you mean 'sizes'"),
        ({"sizes": "[4,, 5]"}, "line 3"),
        ({"attacks": '["kkt"'}, "line 4"),
        ({"sizes": "[500]"}, "cannot fill n = 500"),
        ({"sizes": "[10000000]"}, "less than or equal to 5000"),
        ({"seeds": str(list(range(20_001)))}, "past the limit of 20,000"),
        ({"datasets": '["absent.npz"]'}, "absent.npz does not exist"),
        ({"datasets": '["unequal.npz"]'}, "5 images, 4 labels"),
        ({"datasets": '[{ name = "lfw-faces", negative = [7] }]'}, "negative lists [7]"),
    ],
)
def test_bad_grids(cli, grid_file, tmp_path, changes, cause):
    np.savez(tmp_path / "unequal.npz", images=np.zeros((5, 12, 12)), labels=np.arange(4))
    status, printed = cli("run", "--grid", grid_file(**changes), "--out", "out")
    assert status == 2 and cause in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--grid", "defualt"], "did you mean 'default'"),
        (["--out", "grid.toml/out"], "cannot write to the output folder"),
        (["--plugin", "absent.py"], "absent.py does not exist"),
        (["--device", "cuda:99"], "GPU(s) here"),
        (["--workers", "0"], "--workers must be"),
        (["--workers", "2", "--scheduler", "x"], "not both"),
    ],
)
def test_bad_flags(cli, grid_file, flags, cause):
    status, printed = cli("run", "--grid", grid_file(), *flags)
    assert status == 2 and cause in printed


def test_missing_extras_say_what_to_install(cli, grid_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setitem(sys.modules, "opacus", None)
    assert "trainrecon[cluster]" in cli("run", "--grid", grid_file(), "--scheduler", "x")[1]
    private = '[{ name = "mlp", optimizer = "sgd", center = 0.5, max_steps = 1, dp_epsilon = 1 }]'
    assert "trainrecon[dp]" in cli("run", "--grid", grid_file(victims=private))[1]


def test_a_grid_saved_on_windows_is_the_same_grid(grid_file):
    path = grid_file()
    clean = prepare(path, None, []).cells[0].key
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert prepare(path, None, []).cells[0].key == clean


def test_overrides_and_a_file_in_a_datasets_place(tmp_path):
    images = np.random.default_rng(0).random((200, 12, 12))
    np.savez(tmp_path / "cifar10.npz", images=images, labels=np.arange(200) % 10)
    axes = {"datasets": [str(tmp_path / "cifar10.npz")], "attacks": ["kkt-haim"], "sizes": [6]}
    cell, *_ = prepare("paper", None, [], **axes).cells
    assert cell.title == "cifar10 mlp n=6 seed=0 kkt-haim"
    assert cell.attack.component.options["steps"] == 5000
    assert cell.setting.dataset.component.options["negative"] == [0, 1, 8, 9]
    assert cell.setting.data_source == "file cifar10.npz"


@pytest.mark.parametrize(
    "name",
    [
        "ablation",
        "architectures",
        "beyond",
        "circle",
        "cnns",
        "default",
        "defences",
        "everyday",
        "finetune",
        "habits",
        "scale",
        "init",
        "paper",
        "recipes",
        "smoke",
    ],
)
def test_built_in_grids_are_valid(name):
    assert prepare(name, None, [], datasets=["lfw-faces"], sizes=[4]).cells


def test_plugins_with_one_name_name_both_sources(cli, tmp_path):
    first, second = (write_plugin(tmp_path / name, twin="pass") for name in ("a.py", "b.py"))
    status, printed = cli("list", "--plugin", first, "--plugin", second)
    assert status == 2 and "a.py" in printed and "b.py" in printed
    assert cli("list", "--plugin", first, "--plugin", first)[0] == 0


@pytest.mark.parametrize("text", ["import absent_module", "def (", "raise SystemExit(3)"])
def test_a_broken_plugin_stops_only_runs_that_need_it(cli, grid_file, tmp_path, text):
    (tmp_path / "broken.py").write_text(text)
    flags = ["run", "--grid", grid_file(), "--plugin", "broken.py", "--dry-run"]
    status, printed = cli(*flags)
    assert (
        status == 0 and "broken.py failed to import" in printed and "1 cells, 0 stored" in printed
    )
    status, printed = cli(*flags, "--attack", "mine")
    assert status == 2 and "broken.py failed to import" in printed


def test_list_shows_options_without_importing_torch():
    code = "import sys, bench.cli.commands as c; c.list_registered()\n"
    code += "assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    for expected in ("kkt-haim  (built in)", "steps=50000", "lfw-faces", "defences"):
        assert expected in done.stdout


@pytest.mark.slow
def test_check_passes_a_good_plugin_and_names_each_fault(cli, tmp_path):
    faults = {
        "good": ("return Reconstruction(noise(target))", 0, "seed are right"),
        "grey": ("return Reconstruction(noise(target)[:, :1])", 1, "use target.input_shape"),
        "bright": ("return Reconstruction(255 * noise(target))", 1, "clamp them"),
        "clock": ("torch.seed(); return Reconstruction(noise(target))", 1, "the same seed gave"),
    }
    plugin = write_plugin(tmp_path / "p.py", **{name: fault[0] for name, fault in faults.items()})
    for name, (_, expected, advice) in faults.items():
        status, printed = cli("check", name, "--plugin", plugin)
        assert status == expected and advice in printed


def test_the_list_gives_the_defaults_that_training_uses(cli):
    lines = cli("list", "victims")[1].splitlines()
    options = {
        line.split()[0]: lines[i + 2] for i, line in enumerate(lines) if "(built in)" in line
    }
    assert "learning_rate=0.01, momentum=0.9, weight_decay=0.0005" in options["convnet"]
    assert "train_data (required), control_data=unset" in options["checkpoint"]
