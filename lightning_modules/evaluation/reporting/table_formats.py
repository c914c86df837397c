"""Tables as CSV, Markdown and LaTeX. Each format escapes user-supplied names, so that they are only ever text."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import Any

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: f"{{{character}}}" for character in "[*"}  # after \\, either would be parsed as its argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "±": r"$\pm$", "–": "--"}
)
MARKDOWN_PAIRED_DELIMITERS = "*`~$"  # emphasis, code, strikethrough and math; a single one is literal
MARKDOWN_UNDERSCORE = r"(?<![^\W_])_|_(?![^\W_])"  # between two letters or digits, it is literal
MARKDOWN_ENTITY = r"&(?=#?\w+;)"
Rows = Sequence[Sequence[str]]


def format_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return CSV with a column for every key of any row. NaN and absent values are empty cells."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if not columns:
        return ""
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(_escape_csv_cell, columns))
    for row in rows:
        writer.writerow(_escape_csv_cell(row.get(column)) for column in columns)
    return stream.getvalue()


def format_markdown(caption: str | None, header: Sequence[str], *sections: Rows) -> str:
    """Return a Markdown table with the rows of all `sections`, preceded by `caption` if there is one."""
    rows = [header, ["---"] * len(header), *(row for section in sections for row in section)]
    table = "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    return f"{escape_markdown(caption)}:\n\n{table}" if caption else table


def escape_markdown(text: str) -> str:
    """Return `text` as one line of inline Markdown that renders literally.

    Only characters that could be parsed as markup get a backslash, so `runs/seed-*` stays readable in a terminal.
    """
    line = " ".join(text.splitlines())
    paired = "".join(delimiter for delimiter in MARKDOWN_PAIRED_DELIMITERS if line.count(delimiter) > 1)
    return re.sub(rf"[\\|<\[{paired}]|{MARKDOWN_UNDERSCORE}|{MARKDOWN_ENTITY}", r"\\\g<0>", line)


def format_latex(caption: str | None, header: Sequence[str], *sections: Rows) -> str:
    """Return a `tabular` for the booktabs package, with a rule between `sections`, and `caption` as a comment."""
    body = "\n\\midrule\n".join(_format_latex_rows(section) for section in ([header], *sections) if section)
    begin = f"\\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}"
    comment = [f"% {caption.translate(LATEX_ESCAPES)}"] if caption else []
    return "\n".join([*comment, begin, r"\toprule", body, r"\bottomrule", r"\end{tabular}"])


def _escape_csv_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula, such as =1+1. Blank out NaN."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(FORMULA_PREFIXES) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _format_latex_rows(rows: Rows) -> str:
    return "\n".join(" & ".join(cell.translate(LATEX_ESCAPES) for cell in row) + r" \\" for row in rows)
