"""The files that a plugin reads as it runs. A key cannot hold them, so its result lists them."""

import contextlib
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from bench.datasets.hashing import file_sha256
from bench.identity import OUR_PACKAGES, ROOT
from bench.planning.code_digest import code_digest
from bench.planning.plan import Cell
from bench.plugins.loading import FilePlugin, Plugin
from bench.storage.store import Record, Store

Reads = dict[str, str | None]  # each file's hash, or None if it was looked for and absent

# These are read by compiled code, unseen by Python, so they are found by their names in the source.
UNSEEN_FILE = re.compile(
    rb"""["']([^"'\n]+\.(?:safetensors|parquet|feather|h5|hdf5|onnx|png|jpg))["']"""
)
BYTECODE_FILE = re.compile(r"__pycache__/[^./]+\.[^./]+\.pyc$")
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")


@cache
def _hash_version(path: Path, *change_times: int) -> str:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            return code_digest({"": path.read_bytes()})
    return file_sha256(path)


def _hash(path: Path) -> str | None:
    """Hash a file's content, or what it does if it is Python. Return None if there is no file."""
    with contextlib.suppress(OSError):
        if path.is_file():
            status = path.stat()
            return _hash_version(path, status.st_mtime_ns, status.st_ctime_ns)
    return None


def _inputs_of(plugin: Plugin, paths: set[Path]) -> set[Path]:
    """Leave out the files of the system and of libraries, and the sources that the key holds."""
    ignored = [
        *SYSTEM_FOLDERS,
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        tempfile.gettempdir(),
        *(str(ROOT / name) for name in OUR_PACKAGES),
    ]
    is_package = plugin.folder.name == plugin.module.partition(".")[0]
    if isinstance(plugin, FilePlugin):
        paths = paths - {plugin.folder / name for name in plugin.sources}
    return {
        path
        for path in paths
        if (is_package and path.is_relative_to(plugin.folder))
        or not (".dist-info" in str(path) or any(map(path.is_relative_to, ignored)))
    }


def _named_in_source(plugin: Plugin) -> set[Path]:
    """Find the files, beside a plugin or in the working folder, that `UNSEEN_FILE` matches."""
    if not isinstance(plugin, FilePlugin):
        return set()
    names = [
        os.fsdecode(name) for text in plugin.sources.values() for name in UNSEEN_FILE.findall(text)
    ]
    paths = {folder / name for name in names for folder in (plugin.folder, Path.cwd())}
    return set(filter(Path.is_file, paths))


def watch_reads(plugin: Plugin) -> Callable[[], Reads]:
    """Note each file that this process opens from now on, and return a function that lists them.

    Those in the plugin's folder are named from there, so that the folder may move.
    """
    read: set[str] = set()
    written: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (written if writes else read).add(os.path.abspath(os.fsdecode(arguments[0])))

    def reads_so_far() -> Reads:
        plugin.load()
        opened = {
            Path(source_from_cache(name) if BYTECODE_FILE.search(name) else name)
            for name in read - written
        }
        paths = _inputs_of(plugin, opened) | (_named_in_source(plugin) - set(map(Path, written)))
        return {str(path).removeprefix(f"{plugin.folder}/"): _hash(path) for path in paths}

    sys.addaudithook(note)
    return reads_so_far


def reads_changed(record: Record, cell: Cell) -> bool:
    """Whether a file that the cell's victim or attack read for this record has changed since."""
    return any(
        _hash(choice.component.plugin.folder / name) != then
        for kind, choice in cell.choices.items()
        for name, then in record.metadata.get(f"{kind}_reads", {}).items()
    )


def load_current(store: Store, shelf: str, key: str, cell: Cell) -> Record | None:
    """Load one of a cell's records, unless it is missing, damaged or made from other files."""
    record = store.load(shelf, key)
    return record if record and not reads_changed(record, cell) else None
