"""Digests of what decides a result (values and source code), and seeds derived from a seed."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def stream(seed: int, purpose: str) -> int:
    """The seed of one random stream, from which the others cannot be told."""
    return int(digest(seed, purpose)[:15], 16)


def _imported(source: bytes, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every dotted name that the source may import, also inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            yield base
            yield from ((*base, alias.name) for alias in node.names)


def local_sources(path: Path, root: Path, within: str | None = None) -> dict[str, bytes]:
    """A file and all that it imports from under `root`, or from its package `within`."""
    found: dict[str, bytes] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        relative = file.relative_to(root)
        if relative.as_posix() in found:
            continue
        source = found[relative.as_posix()] = file.read_bytes()
        for parts in _imported(source, relative.parent.parts):
            if parts and within in (None, parts[0]):
                stem = root.joinpath(*parts)
                pending += filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
    return found


def sources_digest(sources: dict[str, bytes]) -> str:
    """The same for the same code, whatever its files are called."""
    return digest(sorted(hashlib.sha256(source).hexdigest() for source in sources.values()))


def module_digest(name: str) -> str:
    """Of an imported module and what it uses of its own top-level package."""
    module = sys.modules[name]
    path = Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py":
        return name
    root = path.parents[name.count(".") + hasattr(module, "__path__")]
    return sources_digest(local_sources(path, root, name.partition(".")[0]))
