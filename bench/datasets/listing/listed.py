"""A list of a user's files, with the labels that they may have."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from bench.datasets.decoding.kinds import ARCHIVES, SHARDS, SIDECARS, ends_with, is_hidden
from bench.datasets.listing.labellings import Labelling, folder_labellings
from bench.datasets.listing.rows import MISSING, Rows
from bench.datasets.listing.stores import Files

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
        shared = os.path.commonprefix(list(rows.files)).rpartition("/")[0]
        folders = folder_labellings(list(rows.files), f"{shared}/" if shared else "")
        return Listing(rows.files, _in_turn(rows.labellings, folders), notes + rows.notes)

    def with_table(self, rows: Rows, tables: list[str], leading: bool) -> "Listing":
        """Add what a folder's table says. A `leading` one decides the files and their labels."""
        left_out = rows.other_splits | set(tables)
        files = {name: source for name, source in self.files.items() if name not in left_out}
        notes = self.notes + rows.notes
        if not leading:
            return Listing(files, _in_turn(self.labellings, rows.labellings), notes, self.folder)
        strays = {name: UNLISTED for name in files if name not in rows.files}
        for name, source in rows.files.items():
            if name.startswith(self.folder) and (source is MISSING or is_hidden(name)):
                files[name] = source
        return Listing(
            files, _in_turn(rows.labellings, self.labellings), notes, self.folder, strays
        )

    def within_folder(self) -> "Listing":
        """Name the files from the split's own folder."""

        def moved(by_name: dict[str, Any]) -> dict[str, Any]:
            inside = (name for name in by_name if name.startswith(self.folder))
            return {name.removeprefix(self.folder): by_name[name] for name in inside}

        labellings = [replace(each, labels=moved(each.labels)) for each in self.labellings]
        return Listing(moved(self.files), labellings, self.notes, self.folder, moved(self.strays))

    def labelled(self) -> "Listing":
        """Keep the labellings of most pictures, and make strays of those that the first lacks."""
        pictures = {n for n in self.files if may_be_picture(n) and n not in self.strays}
        covered = {each.name: len(pictures & each.labels.keys()) for each in self.labellings}
        kept = [each for each in self.labellings if 2 * covered[each.name] >= len(pictures)]
        kept.sort(key=lambda each: (not each.likely, -covered[each.name]))
        if not kept:
            notes = ["most of its files have no label, so none was used"] if covered else []
            return replace(self, labellings=[], notes=self.notes + notes)
        strays = {name: UNLABELLED for name in self.files if name not in kept[0].labels}
        return replace(self, labellings=kept, strays=strays | self.strays)


def _in_turn(first: list[Labelling], second: list[Labelling]) -> list[Labelling]:
    """Join two sources of labels. The second's are likely only if the first has none."""
    return first + [replace(each, likely=each.likely and not first) for each in second]
