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
    Column("victim", "victim", None, "The classifier that was trained, and then attacked."),
    Column("n", "n", "d", "The number of training images."),
    Column(
        "rank",
        "rank",
        ".0f",
        "The place among attacks with the same victim, knowledge and budget, on shared seeds.",
    ),
    Column("attack", "attack"),
    Column(
        "recovered",
        "recovered",
        COUNT,
        "Training images that a candidate, which is an attack's guess, matched by the rule above. "
        "A seed that was skipped or failed counts as none.",
    ),
    Column("recovered_sd", "sd", ".1f", "The standard deviation of that count over seeds."),
    Column(
        "false_recovered",
        "false",
        COUNT,
        "Decoys that passed the same test. A decoy is an unseen image, scored as if trained on.",
    ),
    Column("near_exact", "near exact", COUNT, "Recovered, with an SSIM of 0.8 or more."),
    Column(
        "identified",
        "identified",
        COUNT,
        "Training images that a candidate shows well enough to pick them from among the controls. "
        "Every recovered image is identified.",
    ),
    Column("false_identified", "false identified", COUNT, "Decoys that were identified."),
    Column("over_inversion", "vs inversion", SIGNED_COUNT, "The lead over model inversion."),
    Column("embeddings_recovered", "embeddings", COUNT, "A frozen backbone's outputs, recovered."),
    Column(
        "ssim_mean",
        "SSIM",
        ".2f",
        "Structural similarity, where 1 is identical: the mean over the training images.",
    ),
    Column("ssim_interval", "SSIM ±", ".2f", "Half its 95% interval across seeds."),
    Column(
        "margin_recall",
        "margin recall",
        ".2f",
        "The share recovered of the training images that lie nearest to the decision boundary.",
    ),
    Column("test_accuracy", "accuracy", ".3f", "The victim's, on the controls."),
    Column(
        "exposure_rate",
        "exposed",
        ".0%",
        "The victim's: the share of its training images that the change in its weights tells from "
        "controls, at 1% false alarms. It takes the image itself, and owes nothing to the attack.",
    ),
    Column("exposure_auc", "area", ".2f", "How often a training image then outscores a control."),
    Column(
        "loss_exposure_rate", "by loss", ".0%", "The share that a threshold on the loss exposes."
    ),
    Column("controls", "controls", ".0f", "Unseen images that each match had to beat."),
    Column("epsilon", "epsilon", ".3g", "The privacy budget that DP-SGD spent."),
    Column("attack_seconds", "seconds", ".1f", "The time that the attack took."),
    Column("seeds", "seeds", "d", "Repeats, with other training sets, that were scored."),
    Column("max_candidates", "budget", "d", "How many candidates the attack could return."),
    Column("threat", "knows", None, "What the attack was given."),
]
PRINTED = ["rank", "attack", "recovered", "recovered_sd", "false_recovered", "near_exact"]
PRINTED += ["ssim_mean", "attack_seconds"]
PAGE_LINES = 44  # of one LaTeX table, which cannot break across pages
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
    """What plain LaTeX cannot set is spelt out, and a long label may break at its signs."""
    text = "".join(c if " " <= c <= "~" or "À" <= c <= "ž" else ascii(c)[1:-1] for c in text)
    return "".join(LATEX.get(c, c) + r"\allowbreak{}" * (c in "[,=/") for c in text)


def _tabulars(columns: list[Column], rows: list[dict[str, Any]]) -> str:
    """The main columns, in tables that each fit a page of the class `article`, with no package."""
    columns = [column for column in columns if column.key in PRINTED]
    layout = "".join("r" if column.form else r"p{0.24\linewidth}" for column in columns)
    head = [rf"{{\scriptsize\noindent\begin{{tabular}}{{@{{}}{layout}@{{}}}}", r"\hline"]
    head += [" & ".join(column.title for column in columns) + r" \\"]
    tables: list[list[str]] = []
    used, last = PAGE_LINES, None
    for row in rows:
        if used >= PAGE_LINES:
            tables.append(list(head))
            used, last = 0, None
        title = f"{row['dataset']}, {row['victim']}, n = {row['n']}; knows {row['threat']}"
        if title != last:
            span = rf"\multicolumn{{{len(columns)}}}{{@{{}}p{{0.95\linewidth}}@{{}}}}"
            tables[-1] += [r"\hline", rf"{span}{{\bfseries {_latex(title)}}} \\"]
            used, last = used + 1 + len(title) // 70, title
        tables[-1].append(" & ".join(_latex(c.text(row[c.key])) for c in columns) + r" \\")
        used += 1 + len(row["attack"]) // 20
    return "\n".join("\n".join([*t, r"\hline", r"\end{tabular}\par}\medskip", ""]) for t in tables)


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
    return {
        "csv": csv_text(
            [[c.key for c in columns], *([raw(c, row[c.key]) for c in columns] for row in rows)]
        ),
        "md": "\n".join(markdown) + "\n",
        "tex": _tabulars(columns, rows),
    }
