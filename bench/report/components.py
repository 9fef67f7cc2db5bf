"""What each dataset, victim and attack of a report is: in words, in options and by digest."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bench.planning.catalog import BUILT_IN
from bench.report.merge import KINDS
from bench.report.ranking import KNOWS
from bench.storage.about import read_about
from bench.storage.results import Results


@dataclass(frozen=True)
class Part:
    kind: str
    label: str
    description: str
    options: str
    digest: str


def _descriptions(runs: Sequence[Results], kind: str) -> dict[str, str]:
    """By name: what a run noted of its own, or else the installed class's first line."""
    found = {
        name: inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
        for plugin in BUILT_IN
        for name, cls in plugin.registered(kind)
    }
    for run in runs:
        found |= read_about(run.folder).descriptions.get(kind, {})
    return found


def _task(options: dict[str, object]) -> str:
    """A dataset's description ends in its usual task, which its options may have changed."""
    half = f" Only its {options['half']} half is used." if options.get("half") else ""
    if negative := options.get("negative"):
        return f"{half} The victim tells the classes {negative} from the rest."
    return f"{half} The victim tells every class from the others."


def cast(runs: Sequence[Results], cells: pd.DataFrame) -> list[Part]:
    """A label that is tuned for each victim has a part for each set of options."""
    parts = []
    for kind in reversed(KINDS):
        descriptions = _descriptions(runs, kind)
        for label, rows in cells.groupby(kind, sort=False):
            for row in rows.drop_duplicates(f"{kind}_digest").to_dict("records"):
                options = json.loads(row["options"])[kind]
                text = descriptions.get(options["name"]) or "It has no description."
                settings = [f"{k} = {json.dumps(v)}" for k, v in options.items() if v is not None]
                if kind == "dataset":
                    text = text.rpartition(";")[0] + "." if ";" in text else text
                    text += _task(options)
                    settings.insert(0, f"from {row['data_source']}")
                elif kind == "attack":
                    text += f" It is given {KNOWS.get(row['knowledge'], row['knowledge'])}."
                digest = row[f"{kind}_digest"][:12]
                parts.append(Part(kind, label, text, ", ".join(settings), digest))
    return parts
