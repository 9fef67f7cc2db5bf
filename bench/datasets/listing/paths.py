"""Finding the file that a table's cell names."""

import os
import posixpath
import unicodedata
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from bench.datasets.decoding.kinds import PICTURES, ends_with, is_hidden
from bench.datasets.hashing import Source
from bench.datasets.listing.splits import part_named
from bench.datasets.listing.stores import Files, files_under
from bench.datasets.spec import Part

Finder = Callable[[str], list[str]]  # gives the names of the files that a cell may mean


def _tidy(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def _ends(name: str) -> list[str]:
    """Return "a/b/c", "b/c" and "c" for the first."""
    parts = unicodedata.normalize("NFC", name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Places:
    """Where a table's files may be: in an archive's `files`, or on the disk from a `root`.

    The folder is listed only if the paths do not lead to the files as they stand.
    """

    def __init__(self, root: Path | None, files: Files | None = None) -> None:
        self.root, self._files = root, files

    @cached_property
    def files(self) -> Files:
        return files_under(self.root) if self._files is None and self.root else self._files or {}

    def source(self, name: str) -> Source | None:
        if self._files and name in self._files:
            return self._files[name]
        return self.root / name if self.root and os.path.isfile(self.root / name) else None

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        """The files' names by each of their ends, and a picture's also without its suffix."""
        names: dict[str, list[str]] = {}
        for name in (each for each in self.files if not is_hidden(each)):
            stems = _ends(posixpath.splitext(name)[0]) if ends_with(name, PICTURES) else []
            for end in _ends(name) + stems:
                names.setdefault(end, []).append(name)
        return names

    def _from_root(self, name: str) -> str:
        """Name a file as the root's listing does, if a path leads to it from outside."""
        if self.root and name.startswith(("/", "../")):
            path, root = self.root / name, self.root.resolve()
            if (real := path.parent.resolve() / path.name).is_relative_to(root):
                return real.relative_to(root).as_posix()
        return name

    def _from(self, folder: str) -> Finder:
        def find(cell: str) -> list[str]:
            name = posixpath.normpath(posixpath.join(folder, _tidy(cell)))
            spellings = name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
            return next(([self._from_root(each)] for each in spellings if self.source(each)), [])

        return find

    def _by_its_end(self, part: Part) -> Finder:
        """Match a bare name or id, or a path that begins with the folders of another machine."""

        def find(cell: str) -> list[str]:
            whole, *shorter = _ends(_tidy(cell))
            names = self._by_end.get(whole, [])
            for end in shorter:  # but "dog/1.jpg" never stands in for "cat/1.jpg"
                found = self._by_end.get(end, [])
                names = names or [name for name in found if name == end or end.count("/") > 1]
            own = [name for name in names if part_named(posixpath.dirname(name)) == part]
            return own or names

        return find

    def finders(self, table: str, part: Part) -> list[Finder]:
        """List the ways to read a table's paths, the plainest first."""
        folder = posixpath.dirname(table)
        starts = [folder, posixpath.join(folder, "..")]
        if self.root:
            starts.append(os.path.relpath(Path.cwd(), self.root.resolve()))
        return [*map(self._from, starts), self._by_its_end(part)]
