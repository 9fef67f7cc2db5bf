"""The attacks, victims and datasets that can be named: built in, installed, or in a file."""

import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bench.errors import InputError, describe, explain, unknown
from bench.identity import digest, library_sources, module_sources, sources_digest
from bench.models import checkpoint_victim
from bench.plugins.loading import (
    FILE_MODULE_PREFIX,
    REGISTRIES,
    FilePlugin,
    InstalledPlugin,
    Plugin,
    try_import,
)

BUILT_IN = [InstalledPlugin(name, "built in") for name in ("attacks", "victims", "bench.datasets")]
# It may run the user's code, so its jobs are treated as a plugin's.
CHECKPOINTS = InstalledPlugin(checkpoint_victim.__name__, "built in")


def _code_digest(cls: type[BaseModel], plugin: Plugin) -> str:
    """Of the modules that define a class and its bases, and of the toolkit that they use."""
    plugin.load()
    bases = [base for base in cls.__mro__ if issubclass(base, BaseModel) and base is not BaseModel]
    names = dict.fromkeys(base.__module__ for base in bases)
    own = [module_sources(name) for name in names if not name.startswith(FILE_MODULE_PREFIX)]
    own += [plugin.sources] if isinstance(plugin, FilePlugin) else []
    return digest(
        [sources_digest(sources) for each in own for sources in (each, library_sources(each))]
    )


_built_in_digest = cache(_code_digest)


@dataclass(frozen=True)
class Component:
    """An attack, victim or dataset with its options, in a form that can travel."""

    kind: str
    name: str
    plugin: Plugin
    given: str  # the options that were set, as JSON
    options: dict[str, Any]  # all of them, defaults included
    code: str

    @property
    def built_in(self) -> bool:
        return self.plugin in BUILT_IN

    @cached_property
    def digest(self) -> str:
        return digest(self.name, self.options, self.code)

    def _class(self) -> type[BaseModel]:
        return dict(self.plugin.registered(self.kind))[self.name]

    def instance(self) -> Any:
        return self._class().model_validate_json(self.given)

    def verified_instance(self) -> Any:
        """`instance`, in a process that might hold other code than the one that made the key."""
        measure = _built_in_digest if self.built_in else _code_digest
        if measure(self._class(), self.plugin) != self.code:
            raise RuntimeError(
                f"the code of {self.kind} {self.name!r} here is not what the run started with"
            )
        return self.instance()


@dataclass(frozen=True)
class Entry:
    name: str
    cls: type[BaseModel]
    plugin: Plugin
    file: str | None

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.cls.__doc__ or "").partition("\n")[0]


class Catalog:
    """Loads every plugin. One that fails is noted in `failures`, and the rest still work."""

    def __init__(self, files: Sequence[Path] = ()) -> None:
        self.failures: list[str] = []
        self.entries: dict[str, list[Entry]] = {kind: [] for kind in REGISTRIES}
        self._codes: dict[type, str] = {}
        installed = {
            point.module: InstalledPlugin(point.module, f"{point.module} ({point.dist.name})")
            for kind in REGISTRIES
            for point in entry_points(group=f"trainrecon.{kind}s")
            if point.dist
        }
        sources: list[Path | InstalledPlugin] = [
            *BUILT_IN,
            CHECKPOINTS,
            *installed.values(),
            *files,
        ]
        for source in sources:
            before = {kind: len(registry) for kind, registry in REGISTRIES.items()}
            try:
                plugin = FilePlugin.read(source) if isinstance(source, Path) else source
                if plugin not in (*BUILT_IN, CHECKPOINTS):
                    try_import(plugin)
                plugin.load()
            except (Exception, SystemExit) as error:
                if isinstance(source, Path) and not source.is_file():
                    raise
                for kind, count in before.items():
                    del REGISTRIES[kind][count:]
                where = source if isinstance(source, Path) else source.description
                self.failures.append(f"plugin {where} failed to import: {describe(error)}")
            else:
                self._add(plugin)

    def _add(self, plugin: Plugin) -> None:
        for kind, entries in self.entries.items():
            known = {(entry.name, entry.file) for entry in entries}
            for name, cls in plugin.registered(kind):
                file = getattr(sys.modules.get(cls.__module__), "__file__", None)
                if (name, file) in known:
                    continue
                for other in entries:
                    if other.name == name:
                        raise InputError(
                            f"two {kind}s are named {name!r}: one from "
                            f"{other.plugin.description}, one from {plugin.description}"
                        )
                entries.append(Entry(name, cls, plugin, file))

    def component(self, kind: str, name: str, options: Mapping[str, Any]) -> Component:
        """Check a name and its options."""
        entries = {entry.name: entry for entry in self.entries[kind]}
        if name not in entries:
            raise InputError("; ".join([unknown(kind, name, entries), *self.failures]))
        cls, plugin = entries[name].cls, entries[name].plugin
        plugin.load()
        if inspect.isabstract(cls):
            missing = ", ".join(sorted(cls.__abstractmethods__))
            raise InputError(f"{kind} {name!r} must define the method {missing}")
        given = json.dumps(dict(options), default=str)
        try:
            values = cls.model_validate_json(given, strict=True).model_dump(mode="json")
        except ValidationError as error:
            problem = explain(error, "option", cls.model_fields)
            raise InputError(f"{kind} {name!r}: {problem}") from None
        except (Exception, SystemExit) as error:
            raise InputError(f"{kind} {name!r} failed on its options: {describe(error)}") from None
        if cls not in self._codes:
            self._codes[cls] = _code_digest(cls, plugin)
        return Component(kind, name, plugin, given, values, self._codes[cls])
