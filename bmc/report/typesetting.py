"""A table as CSV, Markdown or LaTeX. Names stay text in each."""

import html
import re
from math import isfinite, isnan

import pandas as pd

from bmc.report.tables import Cell, Column, Table
from bmc.spreadsheet import csv_bytes

FLOAT_FORMAT = "%.6g"

_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "α": r"$\alpha$",
    "≈": r"$\approx$",
    "≥": r"$\geq$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
}
_NOT_IN_T1_FONTS = "ĦħĸĿŀŉŦŧ"


def cell_text(table: Table, column: Column, cell: Cell | None) -> tuple[str, str]:
    """The value, and what follows it in smaller type."""
    if cell is None or isnan(cell.value):
        return "–", ""
    scale = 100 if column.percent else 1
    if cell.published:
        return f"{'≈' * cell.approximate}{cell.value * scale:g}", ""

    def number(value: float) -> str:
        sign, digits = "+" * table.signed, 2 if column.percent else 3
        return f"{value * scale:{sign}z.{digits}f}".replace("-", "−")

    if isfinite(cell.sd):
        return number(cell.value), f"± {number(cell.sd)}"
    bounds = f"({number(cell.low)}, {number(cell.high)})" if isfinite(cell.low) else ""
    return number(cell.value), bounds


def grid(table: Table) -> list[list[tuple[str, str]]]:
    """The heading and the rows, each cell as `cell_text` gives it."""
    columns = table.columns
    heading = [(text, "") for text in ("Method", "n", *(column.heading for column in columns))]
    return [heading] + [
        [(row.label, ""), (row.n, ""), *(cell_text(table, c, row.cells.get(c)) for c in columns)]
        for row in table.rows
    ]


def as_csv(table: Table) -> bytes:
    """Plain numbers, with shares as fractions; bounds and deviations get columns of their own."""
    columns: dict[str, list] = {
        "series": [row.label for row in table.rows],
        "n": [row.n.replace(",", "") for row in table.rows],
    }
    for column in table.columns:
        cells = [row.cells.get(column, Cell(float("nan"))) for row in table.rows]
        columns[column.key] = [cell.value for cell in cells]
        for part in ("low", "high", "sd"):
            if not all(isnan(getattr(cell, part)) for cell in cells):
                columns[f"{column.key}_{part}"] = [getattr(cell, part) for cell in cells]
    if any(cell.published for row in table.rows for cell in row.cells.values()):
        columns["paper_approximate"] = [
            any(cell.approximate for cell in row.cells.values()) for row in table.rows
        ]
    return csv_bytes(pd.DataFrame(columns).assign(table=table.title), FLOAT_FORMAT)


def as_markdown(table: Table) -> bytes:
    heading, *rows = (
        "| " + " | ".join(_markdown(" ".join(cell).strip()) for cell in row) + " |"
        for row in grid(table)
    )
    rule = "|:--|" + "--:|" * (1 + len(table.columns))
    notes = " ".join(map(_markdown, table.notes))
    lines = [f"### {_markdown(table.title)}", "", heading, rule, *rows, "", notes, ""]
    return "\n".join(lines).encode()


def as_latex(table: Table) -> bytes:
    heading, *rows = (
        " & ".join(_latex_cell(*cell) for cell in row) + r" \\" for row in grid(table)
    )
    caption = re.sub(r"^Table \d+\. ", "", table.title)  # LaTeX numbers tables itself
    lines = [
        r"% Needs \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (1 + len(table.columns))}}}",
        r"\toprule",
        heading,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\footnotesize\raggedright {_latex(' '.join(table.notes))}\par}}",
        r"\end{table}",
        "",
    ]
    return "\n".join(lines).encode()


def _markdown(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|#$~])", r"\\\1", text), quote=False)


def _latex_cell(value: str, detail: str) -> str:
    if not detail:
        return _latex(value)
    stacked = rf"{_latex(value)}\\[-0.3em]{{\scriptsize {_latex(detail)}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


def _latex(text: str) -> str:
    def escaped(char: str) -> str:
        is_known = char.isascii() or ("À" <= char <= "ž" and char not in _NOT_IN_T1_FONTS)
        # pdfLaTeX stops at a character that it has no glyph for.
        return _LATEX.get(char, char if is_known else f"{{[}}U+{ord(char):04X}{{]}}")

    return "".join(map(escaped, text))
