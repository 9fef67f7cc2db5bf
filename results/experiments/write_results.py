"""Writes the tables of README.md and docs/results.md from the published results.

    python -m results.experiments.write_results

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from results.experiments.tables import ROOT, TABLES, Table

PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.S)


def markdown(table: Table) -> str:
    """The table in Markdown, with the first row's keys as its header."""
    lines = [table[0].keys(), ["---"] * len(table[0]), *(row.values() for row in table)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def with_tables(page: Path) -> str:
    """The page's text, with each of its tables made anew."""

    def filled(block: re.Match[str]) -> str:
        opening, name, closing = block.groups()
        return opening + markdown(TABLES[name]()) + closing

    return BLOCK.sub(filled, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page), encoding="utf-8")
