"""A key follows what code does and what data holds, and nothing else."""

import shutil

import numpy as np
import pytest

import bench
from bench import identity
from bench.planning.catalog import Catalog
from bench.planning.request import prepare
from tests.conftest import stored_times, write_plugin

PLUGIN = '''
from attacks import Attack, register
from parts.first import level
from parts.second import level as spare

@register("mine")
class Mine(Attack):
    """An attack."""

    def reconstruct(self, target):
        return level()
'''
FILES = {
    "mine.py": PLUGIN,
    "parts/__init__.py": "",
    "parts/first.py": "def level():\n    return 1\n",
    "parts/second.py": "def level():\n    return 2\n",
}


def digest_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Catalog([folder / next(iter(files))]).component("attack", "mine", {}).digest


def edited(*replacements):
    """The files, with each pair of texts replaced in their names and contents."""
    files = FILES
    for old, new in replacements:
        files = {name.replace(old, new): text.replace(old, new) for name, text in files.items()}
    assert files != FILES
    return files


HARMLESS = {
    "a comment": edited(("return level()", "return level()  # why")),
    "a comment in a helper": edited(("return 1", "# why\n    return 1")),
    "a docstring": edited(("An attack.", "A fine attack.")),
    "a new docstring": edited(("def level():", 'def level():\n    """The level."""')),
    "the layout": edited(("return level()", "return (\n            level()\n        )")),
    "the plugin's name": edited(("mine.py", "other.py")),
    "a helper's name": edited(("first", "third")),
    "a helper's folder": edited(("parts/first", "first"), ("parts.first", "first")),
    "the order of imports": edited(
        ("from parts.first import level\n", ""),
        ("spare\n", "spare\nfrom parts.first import level\n"),
    ),
}
BEHAVIOUR = {
    "the plugin's code": edited(("return level()", "return -level()")),
    "a helper's constant": edited(("return 1", "return 3")),
    "a string": edited(("return 1", "return 'one'")),
    "which helper a name means": edited(
        ("parts.first", "parts.X"), ("parts.second", "parts.first"), ("parts.X", "parts.second")
    ),
    "a library's import": edited(("from attacks", "from math import pi\nfrom attacks")),
    "a package's code": FILES | {"parts/__init__.py": "LOADED = True"},
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_key_outlasts_a_change_of(change, tmp_path):
    assert digest_of(tmp_path / "a", FILES) == digest_of(tmp_path / "b", HARMLESS[change])


@pytest.mark.parametrize("change", BEHAVIOUR)
def test_a_key_changes_with(change, tmp_path):
    assert digest_of(tmp_path / "a", FILES) != digest_of(tmp_path / "b", BEHAVIOUR[change])


def test_a_key_follows_a_name_through_helpers_that_read_alike(tmp_path):
    def with_shims(first, second):
        shims = {"parts/first.py": first, "parts/second.py": second}
        files = {name: f"from {module} import level" for name, module in shims.items()}
        return FILES | files | {"x.py": "level = 1", "y.py": "level = 2"}

    first, swapped = with_shims("x", "y"), with_shims("y", "x")
    assert digest_of(tmp_path / "a", first) != digest_of(tmp_path / "b", swapped)


@pytest.mark.parametrize(
    ("use", "added", "stale"),
    [
        ("from attacks.toolkit import unmix", b"\nX = 1", True),
        ("from attacks import toolkit", b"\nX = 1", True),
        ("import attacks; attacks.toolkit.unmix", b"\nX = 1", True),
        ("from attacks import toolkit", b"\n# why", False),
        ("pass", b"\nX = 1", False),
    ],
)
def test_a_change_to_the_toolkit_makes_its_users_stale(tmp_path, monkeypatch, use, added, stale):
    from attacks import toolkit

    plugin = write_plugin(tmp_path / "mine.py", mine=use)
    before = Catalog([plugin]).component("attack", "mine", {}).digest
    read = type(plugin).read_bytes
    file = identity.ROOT.joinpath(*toolkit.unmix.__module__.split(".")).with_suffix(".py")
    monkeypatch.setattr(
        type(plugin), "read_bytes", lambda f: read(f) + (added if f == file else b"")
    )
    assert (Catalog([plugin]).component("attack", "mine", {}).digest != before) == stale


@pytest.mark.slow
def test_a_run_computes_nothing_after_comments_and_a_move(no_report, grid, tmp_path):
    (tmp_path / "a").mkdir()
    body = "import helper; __import__('hidden'); return Reconstruction(noise(target))"
    write_plugin(tmp_path / "a/p.py", mine=body)
    for name in ("helper.py", "hidden.py"):
        (tmp_path / "a" / name).write_text("LEVEL = 1")

    def run(folder):
        plugins = [tmp_path / folder / "p.py"]
        bench.run(grid, out=tmp_path / "out", plugins=plugins, attacks=["mine"], quiet=True)
        return stored_times(tmp_path / "out", "candidates")

    before = run("a")
    for file in shutil.move(tmp_path / "a", tmp_path / "b").glob("*.py"):
        file.write_text(f'"""What it is."""\n# why\n{file.read_text()}')
    assert len(before) == 1 and run("b") == before


def test_keys_follow_the_datas_content(grid, data_file, tmp_path):
    data = dict(np.load(data_file))
    keys = []
    for name, change in (("a", 0), ("b", 0), ("b", 1)):
        data["images"][0, 0, 0] += change
        np.savez(tmp_path / f"{name}.npz", **data)
        keys.append(prepare(grid, None, [], datasets=[str(tmp_path / f"{name}.npz")]).cells[0].key)
    assert keys[0] == keys[1] != keys[2]


def test_reordering_a_dataset_renews_the_scores_alone(grid, data_file, tmp_path):
    data = dict(np.load(data_file))
    swapped = np.r_[1, 0, 2 : len(data["labels"])]
    np.savez(tmp_path / "swapped.npz", **{name: array[swapped] for name, array in data.items()})
    first, second = (
        prepare(grid, None, [], datasets=[str(path)]).cells[0]
        for path in (data_file, tmp_path / "swapped.npz")
    )
    assert first.key == second.key and first.score_key != second.score_key


def test_a_gpu_shares_no_key_with_the_cpu(grid):
    def keys(device):
        (cell,) = prepare(grid, None, [], device=device).cells
        return {cell.setting.key, cell.setting.exposure_key, cell.key, cell.score_key}

    assert keys("cuda") == keys("cuda:1") and keys("cuda").isdisjoint(keys("cpu"))
