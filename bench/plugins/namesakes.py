"""A user's own `attacks`, `victims` or `bench`, beside a model's file that imports it.

Those names are taken in this process. So the user's modules are loaded into a package with a unique
name, and the import statements in the user's files are sent there.
"""

import builtins
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from bench.identity import OUR_PACKAGES, ROOT


def namesakes_beside(path: Path, sources: Mapping[str, bytes]) -> tuple[str, ...]:
    """Return the names of our packages that this file's `sources` have among them.

    An attacks.py that imports `attacks` does not count: it is a plugin, and means ours.
    """
    if path.parent.resolve() == ROOT.resolve():
        return ()
    found = []
    for name in OUR_PACKAGES:
        if (source := sources.get(f"{name}.py")) is not None:
            if not re.search(rf"^\s*(from|import) {name}\b".encode(), source, re.MULTILINE):
                found.append(name)
        elif any(file.startswith(f"{name}/") for file in sources):
            found.append(name)
    return tuple(found)


class _Loader(SourceFileLoader):
    """Loads a source file with its import statements redirected."""

    namesakes: "Namesakes"

    def exec_module(self, module: ModuleType) -> None:
        self.namesakes.give_to(module)
        super().exec_module(module)


class Namesakes:
    """Makes `names` mean the modules in `folder`, for the modules that it is given to."""

    def __init__(self, owner: str, folder: Path, names: Sequence[str]) -> None:
        self.package, self.folder, self.names = f"{owner}_own", folder, names
        sys.modules[self.package] = ModuleType(self.package)
        sys.modules[self.package].__path__ = [str(folder)]
        sys.meta_path.insert(0, self)

    def give_to(self, module: ModuleType) -> None:
        """Redirect a module's import statements. Call it before the module's code runs."""
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self.names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else import_module(f"{self.package}.{top}")

    def spec_of(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Find a module in the folder, whose own import statements will be redirected too."""
        spec = PathFinder.find_spec(name, path or [str(self.folder)])
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = loader = _Loader(name, spec.loader.path)
            loader.namesakes = self
        return spec

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return self.spec_of(name, path) if name.startswith(f"{self.package}.") else None
