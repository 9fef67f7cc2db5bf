"""LaTeX tables that need no package. Labels stay text."""

from collections.abc import Sequence

Groups = Sequence[tuple[str, Sequence[Sequence[str]]]]  # each a title, and its rows
PAGE_LINES = 46  # of one table, which cannot break across pages
SPELT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "†": r"\dag{}",
    "§": r"\S{}",
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"\\{char}" for char in "&%$#_{}"},
}
LONGEST_WORD = 10  # letters, after which a word that is too long for its column may break


def _settable(char: str) -> str:
    """Return a character that plain LaTeX can set, or else its escape code."""
    return char if " " <= char <= "~" or "À" <= char <= "ž" or char in SPELT else ascii(char)[1:-1]


def escaped(text: str) -> str:
    """Spell text for LaTeX, and let a long label break."""
    parts, word_length = [], 0
    for char in "".join(map(_settable, text)):
        parts.append(SPELT.get(char, char))
        word_length = 0 if char in " -–" else word_length + 1
        if char in "[,=/" or word_length > LONGEST_WORD:
            parts.append(r"\allowbreak{}")
            word_length = 0
    return "".join(parts)


def _tables(
    head: Sequence[str], groups: Groups, notes: Sequence[str], attack_width: float, style: str
) -> str:
    """Set the groups as tables of a page each. `attack_width` is that column's share of a line."""
    layout = "".join(
        rf"p{{{attack_width}\linewidth}}" if title == "attack" else "r" for title in head
    )
    opening = [
        rf"{{{style}\noindent\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{layout}@{{}}}}",
        r"\hline",
        " & ".join(map(escaped, head)) + r" \\",
    ]

    def across(text: str) -> str:
        """Set a row that spans the table. It has no width, which the last column would all get."""
        box = rf"\parbox[t]{{\linewidth}}{{\raggedright\strut {text}\strut}}"
        return rf"\multicolumn{{{len(head)}}}{{@{{}}l@{{}}}}{{\makebox[0pt][l]{{{box}}}}} \\"

    tables: list[list[str]] = []
    used = PAGE_LINES
    for title, rows in groups:
        for index, row in enumerate(rows):
            if fresh := used >= PAGE_LINES:
                tables.append(list(opening))
                used = 0
            if fresh or not index:
                tables[-1] += [r"\hline", across(rf"\bfseries {escaped(title)}")]
                used += 1 + len(title) // 45
            texts = dict(zip(head, map(escaped, row), strict=True))
            texts["attack"] = rf"\raggedright {texts['attack']}"
            tables[-1].append(" & ".join(texts.values()) + r" \\")
            used += 1 + len(row[head.index("attack")]) // 16
    closing = [
        r"\hline",
        *(across(escaped(note)) for note in notes),
        r"\end{tabular*}\par}\medskip",
    ]
    return "\n".join("\n".join([*table, *closing, ""]) for table in tables)


def page_tables(head: Sequence[str], groups: Groups, notes: Sequence[str]) -> str:
    """Set a leaderboard for the width of a page of the class `article`."""
    return _tables(head, groups, notes, 0.24, r"\scriptsize\setlength{\tabcolsep}{3pt}")


def column_tables(groups: Groups, notes: Sequence[str]) -> str:
    """Set a ranking for one column of a two-column paper."""
    head = ["", "attack", "recovered", "interval", "SSIM"]
    return _tables(head, groups, notes, 0.32, r"\footnotesize\setlength{\tabcolsep}{2pt}")
