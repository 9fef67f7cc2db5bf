"""A user's own modules may be called attacks, victims or bench, as trainrecon's packages are."""

import subprocess
import sys
from importlib.metadata import version

import pytest

import attacks
from bench.models.user_code import from_file
from bench.planning.catalog import Catalog
from tests.conftest import run_command, write_plugin

THEIRS = "raise SystemExit('the module of the user ran')"
MODEL = """
import attacks.fgsm
import layers
from bench import SIDE

def sizes():
    from victims import COUNT
    return attacks.fgsm.STEP, layers.WIDTH, SIDE, COUNT
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
def test_the_command_and_its_jobs_ignore_those_in_the_working_folder(grid_file, tmp_path):
    write(tmp_path, {"attacks.py": THEIRS, "victims/__init__.py": THEIRS})
    done = run_command("run", "--grid", grid_file(), "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_api_names_a_clash_that_it_cannot_mend(tmp_path):
    write(tmp_path, {"attacks.py": ""})
    program = "import attacks, bench\ntry: bench.run\nexcept bench.InputError as e: print(e)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.count("\n") == 1 and "attacks.py has the name of trainrecon's" in printed


def test_a_models_file_gets_the_modules_beside_it(tmp_path):
    files = {"net.py": MODEL, "bench.py": "SIDE = 3", "victims.py": "COUNT = 4"}
    files |= {"layers.py": "from attacks import WIDTH", "attacks/__init__.py": "WIDTH = 2"}
    write(tmp_path, files | {"attacks/fgsm.py": "from attacks import WIDTH\nSTEP = WIDTH // 2"})
    assert from_file(f"{tmp_path / 'net.py'}:sizes", "--model")() == (1, 2, 3, 4)
    assert sys.modules["attacks"] is attacks


@pytest.mark.parametrize("name", ["attacks.py", "mine.py"])
def test_a_plugin_gets_ours(tmp_path, name):
    write(tmp_path, {"attacks.py": THEIRS})
    plugin = write_plugin(tmp_path / name, mine="pass")
    assert Catalog([plugin]).component("attack", "mine", {})


def test_a_plugin_that_wants_its_own_is_told_why_not(tmp_path):
    write(tmp_path, {"attacks.py": "STEP = 1", "p.py": "from attacks import STEP"})
    assert "rename your own `attacks`" in Catalog([tmp_path / "p.py"]).failures[0]


def test_the_version(cli):
    assert cli("--version") == (0, f"trainrecon {version('trainrecon')}\n")
