"""The modules beside a plugin's file. Each plugin has its own, even where their names are equal."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from bench.plugins.namesakes import OUR_PACKAGES, Namesakes


@dataclass(frozen=True)
class _Finder:
    """Finds top-level modules in a folder: those with these `names`, or any."""

    folder: Path
    names: frozenset[str] | None
    namesakes: Namesakes | None = None

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if self.namesakes and name.partition(".")[0] in (self.names or ()):
            return self.namesakes.spec_of(name, path)
        wanted = path is None and (self.names is None or name in self.names)
        return PathFinder.find_spec(name, [str(self.folder)]) if wanted else None


class Helpers:
    """Only the active plugin's helpers are in `sys.modules`; the others' wait here."""

    active: ClassVar["Helpers | None"] = None

    def __init__(self, folder: Path, files: Iterable[str], namesakes: Namesakes | None) -> None:
        self.folder, self._namesakes = folder, namesakes
        tops = frozenset(Path(file).parts[0].removesuffix(".py") for file in files)
        self._named = tops.difference(OUR_PACKAGES)
        self._waiting: dict[str, ModuleType] = {}
        self._foreign: set[str] = set()

    def imported(self) -> list[str]:
        def beside(top: str) -> bool:
            module = sys.modules[top]
            places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
            return any(place and Path(place).resolve().parent == self.folder for place in places)

        tops = {name for name in sys.modules.keys() - self._foreign if "." not in name}
        own = {top for top in tops if not top.startswith("_trainrecon") and beside(top)}
        return [name for name in list(sys.modules) if name.partition(".")[0] in own]

    def activate(self) -> None:
        if (last := Helpers.active) is self:
            return
        if last:
            last._waiting = {name: sys.modules.pop(name) for name in last.imported()}
        Helpers.active, self._foreign = self, set(sys.modules)
        sys.modules.update(self._waiting)
        # What the plugin's source names comes from its folder first, and anything else last.
        others = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        named = _Finder(self.folder, self._named, self._namesakes)
        sys.meta_path[:] = [named, *others, _Finder(self.folder, None)]
        sys.path_importer_cache.pop(str(self.folder), None)
