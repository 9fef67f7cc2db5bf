"""From the path that a user gave to a list of files, with the labels that they may have."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bench.datasets.decoding.kinds import (
    ARCHIVES,
    HEAD,
    PICTURES,
    SHARDS,
    TABLES,
    ends_with,
    foreign,
    hidden_holds,
    is_hidden,
)
from bench.datasets.decoding.pictures import read_bytes
from bench.datasets.hashing import Source
from bench.datasets.listing.labellings import Labelling, folder_labellings
from bench.datasets.listing.listed import Listing, may_be_picture
from bench.datasets.listing.paths import Places
from bench.datasets.listing.rows import NoFilesListed, Rows, rows_of
from bench.datasets.listing.splits import Chosen, choose_split, of_one_split, part_named
from bench.datasets.listing.stores import (
    ZIP_STARTS,
    Files,
    Refused,
    Unpacked,
    files_inside,
    files_under,
)
from bench.datasets.listing.tables import PARQUET, read_table
from bench.datasets.spec import Part
from bench.datasets.unread import Unreadable
from bench.errors import InputError

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # as Hugging Face names them
MOST_TABLES = 8  # beside the images, that are searched for their labels
MOST_NESTED = 2  # archives within a folder, and archives within those


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    """Begin any error with the name of the table or the archive."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None
    except Unreadable as why:
        raise InputError(f"{name}: {why.cause}") from None


def _merged(parts: list[Rows]) -> Rows:
    """Join the rows of several tables, such as the shards of one split."""
    labellings: dict[str, Labelling] = {}
    for each in (labelling for rows in parts for labelling in rows.labellings):
        labellings.setdefault(each.name, replace(each, labels={})).labels.update(each.labels)
    return Rows(
        [table for rows in parts for table in rows.tables],
        {name: source for rows in parts for name, source in rows.files.items()},
        list(labellings.values()),
        {name for rows in parts for name in rows.other_splits},
        list(dict.fromkeys(note for rows in parts for note in rows.notes)),
    )


def _is_metadata(name: str) -> bool:
    return posixpath.basename(name).lower() in METADATA


def _is_cache(name: str) -> bool:
    """Whether Hugging Face made a file from the shards beside it."""
    return posixpath.basename(name).startswith("cache-") and name.endswith(".arrow")


def _is_shard(name: str) -> bool:
    return ends_with(name, SHARDS) and not (_is_cache(name) or _is_metadata(name))


def _sidecar_labelling(files: Files) -> list[Labelling]:
    """Read the class in each NAME.cls beside a NAME.jpg, as WebDataset stores it."""
    labels = {}
    for name in filter(may_be_picture, files):
        if (sidecar := f"{posixpath.splitext(name)[0]}.cls") in files:
            with _naming(sidecar):
                labels[name] = read_bytes(files[sidecar], HEAD).decode(errors="replace").strip()
    return [Labelling(".cls files", labels, True)] if labels else []


class _Finder:
    """Finds one part's files among `places`."""

    def __init__(self, places: Places, part: Part, unpacked: Unpacked) -> None:
        self.places, self.part, self.unpacked = places, part, unpacked

    def _opened(self, name: str) -> Source:
        source = self.places.source(name)
        assert source
        if refusal := foreign(name, read_bytes(source, HEAD)):
            raise refusal
        return source

    def rows(self, tables: list[str]) -> Rows:
        found = []
        for name in tables:
            with _naming(name):
                table = read_table(name, self._opened(name), self.unpacked)
                found.append(rows_of(table, self.places, self.part))
        return _merged(found)

    def _unpacked_split(self) -> Chosen:
        """Choose the split. If it holds archives and no pictures, those count as its folders."""
        chosen = choose_split(list(self.places.files), self.part)
        for _ in range(MOST_NESTED):
            shown = [name for name in chosen.names if not is_hidden(name)]
            archives = [name for name in shown if ends_with(name, ARCHIVES)]
            if not archives or any(ends_with(name, PICTURES) for name in shown):
                break
            files, names = dict(self.places.files), [n for n in chosen.names if n not in archives]
            for archive in archives:
                with _naming(archive):
                    inside = files_inside(self._opened(archive), self.unpacked)
                files |= {f"{archive}/{name}": source for name, source in inside.items()}
                names += [f"{archive}/{name}" for name in inside]
            self.places = Places(self.places.root, files)
            inner = choose_split(names, self.part)
            chosen = replace(inner, notes=chosen.notes or inner.notes)
        return chosen

    def _tables_near(self, prefix: str) -> list[str]:
        """List the tables in the split's folder and above it, and any metadata within it."""
        tables = []
        for name in self.places.files:
            folder, is_metadata = posixpath.dirname(name), _is_metadata(name)
            if not is_hidden(name) and (is_metadata or ends_with(name, (*TABLES, ".parquet"))):
                above = prefix.startswith(f"{folder}/".lstrip("/"))
                if above or name.startswith(prefix) and (is_metadata or name.count("/") == 1):
                    tables.append(name)
        return tables

    def _rows_beside(self, tables: list[str], pictures: set[str]) -> Rows | None:
        """Return the rows of the first of these tables that labels most of the pictures."""
        for name in tables[:MOST_TABLES]:
            with contextlib.suppress(NoFilesListed):
                rows = self.rows([name])
                varied = [e for e in rows.labellings if e.varies]
                listed = pictures & (rows.files.keys() | rows.other_splits)
                if varied and 2 * len(listed) > len(pictures):
                    return replace(rows, labellings=varied)
        return None

    def _of_files(self, chosen: Chosen) -> Listing:
        """List the split's files, with the labels that their folders or sidecars give."""
        files = {name: self.places.files[name] for name in chosen.names}
        for name in filter(is_hidden, files):
            files[name] = Refused(Unreadable("hidden", hidden_holds(name)))
        for name in filter(_is_cache, files):
            files[name] = Refused(Unreadable("a cache", "none"))
        folders = folder_labellings(list(filter(may_be_picture, files)), chosen.prefix)
        return Listing(files, _sidecar_labelling(files) or folders, chosen.notes, chosen.prefix)

    def _is_for_this_part(self, table: str, prefix: str) -> bool:
        return not part_named(prefix) or part_named(posixpath.basename(table)) in (None, self.part)

    def in_tree(self) -> Listing:
        """List a folder or an archive: by its shards, by a table of its files, or as it is."""
        chosen = self._unpacked_split()
        shown = [name for name in chosen.names if not is_hidden(name)]
        pictures = sum(ends_with(name, PICTURES) for name in shown)
        listing = self._of_files(chosen)
        if (shards := list(filter(_is_shard, shown))) and pictures <= len(shards):
            return listing.beside_shards(self.rows(shards))

        tables = self._tables_near(chosen.prefix)
        metadata = list(filter(_is_metadata, tables))
        others = [
            n for n in tables if n not in metadata and self._is_for_this_part(n, chosen.prefix)
        ]
        own = [] if metadata else of_one_split(others, self.part)  # train.csv beside test.csv
        if not any(map(may_be_picture, shown)):
            own = own or metadata or others
        if own:
            with contextlib.suppress(NoFilesListed):
                return Listing.of_rows(self.rows(own[:1]), [f"only the rows of {own[0]} were read"])

        if metadata:
            return listing.with_table(self.rows(metadata), leading=True)
        has_classes = any(each.varies for each in listing.labellings)
        try:
            beside = self._rows_beside(others, set(filter(may_be_picture, shown)))
        except InputError:
            if not has_classes:
                raise
            beside = None  # the folders give labels, so the table may be about something else
        return listing.with_table(beside, leading=not has_classes) if beside else listing


def list_files(
    path: Path, part: Part = "train", tick: Callable[[], object] = lambda: None
) -> Listing:
    """List the files of a folder, an archive or a table. If it holds splits, `part` chooses."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    unpacked = Unpacked(tick)
    if path.is_dir():
        with _naming(str(path)):
            places = Places(path, files_under(path))
            return _Finder(places, part, unpacked).in_tree().within_folder()
    with _naming(str(path)):
        head = read_bytes(path, HEAD)
    if ends_with(path.name, (*TABLES, *SHARDS, ".json", ".txt")) or head.startswith(PARQUET):
        return Listing.of_rows(_Finder(Places(path.parent), part, unpacked).rows([path.name]), [])
    with _naming(str(path)):
        if refusal := foreign(path.name, head):
            raise refusal
        if not (head.startswith(ZIP_STARTS) or b"ustar" in head or ends_with(path.name, ARCHIVES)):
            raise InputError(
                "it is no folder, zip, tar, .npz, .parquet, .arrow, .csv or .jsonl; put the images "
                "into a folder for each class"
            )
        places = Places(None, files_inside(path, unpacked))
        return _Finder(places, part, unpacked).in_tree().within_folder()
