"""The leaderboard's columns, and its CSV, Markdown and LaTeX forms. Labels stay text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

COUNT, SIGNED_COUNT = "g", "+g"  # the forms of a count's mean over seeds


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    form: str | None = None  # None for text
    note: str = ""

    def text(self, value: Any) -> str:
        if pd.isna(value):
            return ""
        if self.form in (COUNT, SIGNED_COUNT):  # one decimal, unless that would show some as none
            value = round(value, 1) or float(f"{value:.1g}")
        return format(value, self.form or "")


COLUMNS = [
    Column("dataset", "dataset"),
    Column("victim", "victim"),
    Column("n", "n", "d", "training images"),
    Column("rank", "rank", ".0f", "among attacks with the same victim, knowledge and budget"),
    Column("attack", "attack"),
    Column("recovered", "recovered", COUNT, "mean over seeds"),
    Column("recovered_sd", "sd", ".1f", "standard deviation of recovered over seeds"),
    Column("false_recovered", "false", COUNT, "unseen decoys that passed the same test"),
    Column("near_exact", "near exact", COUNT, "recovered, with SSIM of 0.8 or more"),
    Column(
        "over_inversion", "vs inversion", SIGNED_COUNT, "recovered less inversion's, seed by seed"
    ),
    Column(
        "embeddings_recovered", "embeddings", COUNT, "recovered embeddings of a frozen backbone"
    ),
    Column("ssim_mean", "SSIM", ".2f", "mean over the training images"),
    Column("margin_recall", "margin recall", ".2f", "share of margin samples recovered"),
    Column("test_accuracy", "accuracy", ".3f", "the victim's, on the controls"),
    Column("epsilon", "epsilon", ".3g", "of DP-SGD"),
    Column("attack_seconds", "seconds", ".1f", "the attack's"),
    Column("seeds", "seeds", "d", "that were scored"),
    Column("max_candidates", "budget", "d", "candidates allowed"),
    Column("threat", "knows"),
]
ALWAYS = {"dataset", "victim", "n", "attack", "recovered", "false_recovered"}
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"\\{char}" for char in "&%$#_{}"},
}


def presented(summary: pd.DataFrame) -> tuple[list[Column], list[dict[str, Any]]]:
    """The columns that have something to show, and the rows."""
    threat = summary.knowledge.where(~summary.oracle_tuned.astype(bool), "the truth (oracle-tuned)")
    table = summary.assign(threat=threat)
    columns = [c for c in COLUMNS if c.key in ALWAYS or table[c.key].notna().any()]
    return columns, table.to_dict("records")


def spreadsheet_text(text: str) -> str:
    """An apostrophe stops a spreadsheet from reading a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


def _markdown(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_{}\[\]|$~])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(LATEX.get(char, char) for char in " ".join(text.split()))


def export_tables(summary: pd.DataFrame) -> dict[str, str]:
    """The table's text by file suffix."""
    columns, rows = presented(summary)
    cells = [[c.title for c in columns], *([c.text(row[c.key]) for c in columns] for row in rows)]

    def raw(column: Column, value: Any) -> object:
        if column.form is None:
            return spreadsheet_text(value)
        return "" if pd.isna(value) else format(value, ".6g")

    markdown = ["| " + " | ".join(map(_markdown, line)) + " |" for line in cells]
    markdown.insert(1, "|" + "|".join("--:" if c.form else ":--" for c in columns) + "|")
    latex = [" & ".join(map(_latex, line)) + r" \\" for line in cells]
    alignment = "".join("r" if c.form else "l" for c in columns)
    tabular = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", latex[0], r"\hline", *latex[1:]]
    return {
        "csv": csv_text(
            [[c.key for c in columns], *([raw(c, row[c.key]) for c in columns] for row in rows)]
        ),
        "md": "\n".join(markdown) + "\n",
        "tex": "\n".join([*tabular, r"\hline", r"\end{tabular}", ""]),
    }
