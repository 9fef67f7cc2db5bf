"""The modules beside a plugin's file. Each plugin has its own, even where their names are equal."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from bench.identity import OUR_PACKAGES
from bench.plugins.namesakes import Namesakes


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
    """The modules beside one plugin. Only the active plugin's are in `sys.modules`."""

    active: ClassVar["Helpers | None"] = None

    def __init__(self, folder: Path, files: Iterable[str], namesakes: Namesakes | None) -> None:
        self.folder, self._namesakes = folder, namesakes
        tops = frozenset(Path(file).parts[0].removesuffix(".py") for file in files)
        self._named = tops.difference(OUR_PACKAGES)
        self._set_aside: dict[str, ModuleType] = {}
        self._imported_before: set[str] = set()

    def imported(self) -> list[str]:
        """List the modules that were imported from the folder since this became active."""

        def is_beside(top: str) -> bool:
            module = sys.modules[top]
            places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
            return any(place and Path(place).resolve().parent == self.folder for place in places)

        tops = {name for name in sys.modules.keys() - self._imported_before if "." not in name}
        own = {top for top in tops if not top.startswith("_trainrecon") and is_beside(top)}
        return [name for name in list(sys.modules) if name.partition(".")[0] in own]

    def activate(self) -> None:
        """Set the last plugin's helpers aside, and make imports find this one's."""
        if (last := Helpers.active) is self:
            return
        if last:
            last._set_aside = {name: sys.modules.pop(name) for name in last.imported()}
        Helpers.active, self._imported_before = self, set(sys.modules)
        sys.modules.update(self._set_aside)
        # What the plugin's source names comes from its folder first, and anything else last.
        others = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        named = _Finder(self.folder, self._named, self._namesakes)
        sys.meta_path[:] = [named, *others, _Finder(self.folder, None)]
        sys.path_importer_cache.pop(str(self.folder), None)
