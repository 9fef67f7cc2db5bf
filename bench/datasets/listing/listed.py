"""A list of a user's files, with the labels that they may have."""

import posixpath
from dataclasses import dataclass, field, replace
from typing import Any

from bench.datasets.decoding.kinds import ARCHIVES, SHARDS, SIDECARS, ends_with, is_hidden
from bench.datasets.listing.labellings import Labelling, folder_labellings
from bench.datasets.listing.rows import MISSING, Rows
from bench.datasets.listing.splits import part_named
from bench.datasets.listing.stores import Files, Refused

UNLISTED = "not listed in the table; to read only its rows, give the table itself"
UNLABELLED = "without a label, unlike the others"


def may_be_picture(name: str) -> bool:
    return not (is_hidden(name) or ends_with(name, SIDECARS + SHARDS + ARCHIVES))


@dataclass(frozen=True)
class Listing:
    """Files by name, and the labellings that they may have, the likeliest first."""

    files: Files
    labellings: list[Labelling] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    folder: str = ""  # the split's, within what the user gave
    strays: dict[str, str] = field(default_factory=dict)  # why each is left out, if it is a picture

    @staticmethod
    def of_rows(rows: Rows, notes: list[str]) -> "Listing":
        """List just the files of a table. If it has no labels, their folders may give some."""
        shared = posixpath.commonprefix(list(rows.files)).rpartition("/")[0]
        folders = folder_labellings(list(rows.files), f"{shared}/" if shared else "")
        return Listing(rows.files, _in_turn(rows.labellings, folders), notes + rows.notes)

    def beside_shards(self, rows: Rows) -> "Listing":
        """List the shards' rows. Any picture beside them is a stray."""
        listed = Listing.of_rows(rows, self.notes)
        others = {name: source for name, source in self.files.items() if name not in rows.tables}
        strays = {name: UNLISTED for name in others if name not in rows.files}
        return replace(listed, files=others | listed.files, strays=strays)

    def with_table(self, rows: Rows, leading: bool) -> "Listing":
        """Add what a folder's table says. A `leading` one decides the files and their labels."""
        left_out = rows.other_splits | set(rows.tables)
        files = {name: source for name, source in self.files.items() if name not in left_out}
        notes = self.notes + rows.notes
        if not leading:
            return Listing(files, _in_turn(self.labellings, rows.labellings), notes, self.folder)
        strays = {name: UNLISTED for name in files if name not in rows.files}
        is_shared = not all(table.startswith(self.folder) for table in rows.tables)  # by all splits
        for name, source in rows.files.items():
            unplaced = source is MISSING and not part_named(posixpath.dirname(name))
            if name.startswith(self.folder) or unplaced or not is_shared:
                files[name] = source
        labellings = _in_turn(rows.labellings, self.labellings)
        return Listing(files, labellings, notes, self.folder, strays)

    def within_folder(self) -> "Listing":
        """Name the files from the split's own folder."""
        up = "../" * self.folder.count("/")

        def moved(by_name: dict[str, Any]) -> dict[str, Any]:
            return {
                name.removeprefix(self.folder)
                if name.startswith(self.folder)
                else posixpath.join(up, name): value
                for name, value in by_name.items()
            }

        labellings = [replace(each, labels=moved(each.labels)) for each in self.labellings]
        return Listing(moved(self.files), labellings, self.notes, self.folder, moved(self.strays))

    def labelled(self) -> "Listing":
        """Keep the labellings of most pictures, and make strays of those that the first lacks."""
        pictures = {n for n in self.files if may_be_picture(n) and n not in self.strays}
        pictures -= {n for n in pictures if isinstance(self.files[n], Refused)}
        covered = {each.name: len(pictures & each.labels.keys()) for each in self.labellings}
        kept = [
            each
            for each in self.labellings
            if covered[each.name] == len(pictures)
            or (2 * covered[each.name] >= len(pictures) and each.varies)
        ]
        kept.sort(key=lambda each: (not each.likely, -covered[each.name]))
        if not kept:
            notes = ["many of its files have no label, so none was used"] if covered else []
            return replace(self, labellings=[], notes=self.notes + notes)
        strays = {name: UNLABELLED for name in self.files if name not in kept[0].labels}
        return replace(self, labellings=kept, strays=strays | self.strays)


def _in_turn(first: list[Labelling], second: list[Labelling]) -> list[Labelling]:
    """Join two sources of labels. The second's are likely only if the first has none."""
    return first + [replace(each, likely=each.likely and not first) for each in second]
