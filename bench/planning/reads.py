"""The files that a plugin reads as it runs. A key cannot hold them, so its result lists them."""

import contextlib
import hashlib
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from bench.identity import ROOT
from bench.planning.catalog import Component
from bench.planning.plan import Cell
from bench.plugins.loading import FilePlugin

# These are read by compiled code, unseen by Python, so they are found by their names in the source.
UNSEEN = re.compile(
    rb"""["']([^"'\n]+\.(?:safetensors|parquet|feather|h5|hdf5|onnx|png|jpg))["']"""
)
CACHED = re.compile(r"__pycache__/[^./]+\.[^./]+\.pyc$")


@cache
def _hashed(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _content(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return _hashed(path, status.st_mtime_ns, status.st_ctime_ns) if path.is_file() else None
    return None


def watch_reads(component: Component) -> Callable[[], dict[str, str | None]]:
    """Watches for the rest of this process. The function gives the files so far, and their hashes.

    A file that was looked for and absent has None. Those in the plugin's folder are named from it.
    """
    read: set[str] = set()
    written: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (written if writes else read).add(os.path.abspath(os.fsdecode(arguments[0])))

    def found() -> dict[str, str | None]:
        plugin = component.plugin
        plugin.load()
        libraries = [
            sysconfig.get_path("stdlib"),
            *site.getsitepackages(),
            site.USER_SITE or "/dev",
        ]
        others: list[str | Path] = [
            *(ROOT / name for name in ("attacks", "bench", "victims")),
            *libraries,
        ]
        others += ["/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", tempfile.gettempdir()]
        package = plugin.folder.name == plugin.module.partition(".")[0]
        names = {source_from_cache(n) if CACHED.search(n) else n for n in read - written}
        paths = {
            path
            for path in map(Path, names)
            if (package and path.is_relative_to(plugin.folder))
            or not (".dist-info" in str(path) or any(map(path.is_relative_to, others)))
        }
        if isinstance(plugin, FilePlugin):
            named = (name for text in plugin.sources.values() for name in UNSEEN.findall(text))
            places = (at / os.fsdecode(n) for n in named for at in (plugin.folder, Path.cwd()))
            paths |= {path for path in places if path.is_file() and str(path) not in written}
        return {str(path).removeprefix(f"{plugin.folder}/"): _content(path) for path in paths}

    sys.addaudithook(note)
    return found


def outdated(facts: Mapping[str, Any], cell: Cell) -> bool:
    """Whether a file that the cell's victim or attack read has changed since."""
    parts = {"victim_reads": cell.setting.victim, "attack_reads": cell.attack}
    return any(
        _content(choice.component.plugin.folder / name) != content
        for key, choice in parts.items()
        for name, content in facts.get(key, {}).items()
    )
