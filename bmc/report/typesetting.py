"""A table as CSV, Markdown or LaTeX. Names stay text in each."""

import html
import re
from itertools import groupby
from math import isfinite, isnan
from typing import NamedTuple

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
    "σ": r"$\sigma$",
    "≈": r"$\approx$",
    "≥": r"$\geq$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
}
_NOT_IN_T1_FONTS = "ĦħĸĿŀŉŦŧ"


class Shown(NamedTuple):
    """A cell as text."""

    value: str
    detail: str = ""
    """What follows it in smaller type."""
    best: bool = False


def cell_text(table: Table, column: Column, cell: Cell | None) -> Shown:
    if cell is None or isnan(cell.value):
        return Shown("–")
    if column.is_cost:
        return Shown(f"{cell.value:,.0f}" if cell.value >= 100 else f"{cell.value:.3g}")
    if cell.published:
        value = 100 * cell.value if column.percent else cell.value
        return Shown(f"≈{value:g}" if cell.approximate else f"{value:g}")

    def number(value: float) -> str:
        sign = "+" if table.signed else ""
        return f"{column.rounded(value):{sign}z.{column.digits}f}".replace("-", "−")

    if isfinite(cell.sd):
        return Shown(number(cell.value), f"± {number(cell.sd)}")
    bounds = f"({number(cell.low)}, {number(cell.high)})" if isfinite(cell.low) else ""
    return Shown(number(cell.value), bounds, cell.best)


def grid(table: Table) -> list[list[Shown]]:
    """The heading and the rows."""
    columns, leading = table.columns, 1 if table.wide else 2
    headings = [*("Method", "n")[:leading], *(column.heading for column in columns)]
    return [list(map(Shown, headings))] + [
        [*map(Shown, (row.label, row.n)[:leading])]
        + [cell_text(table, column, row.cells.get(column)) for column in columns]
        for row in table.rows
    ]


def groups(table: Table) -> list[tuple[str, int]]:
    """The headings above a wide table's headings, each with the number of columns it spans."""
    runs = groupby(column.group for column in table.columns)
    return [("", 1), *((group, len(list(run))) for group, run in runs)] if table.wide else []


def as_csv(table: Table) -> bytes:
    """Plain numbers, with shares as fractions; bounds and deviations get columns of their own."""
    columns: dict[str, list] = {"series": [row.label for row in table.rows]}
    if not table.wide:
        columns["n"] = [row.n.replace(",", "") for row in table.rows]
    for column in table.columns:
        cells = [row.cells.get(column, Cell(float("nan"))) for row in table.rows]
        columns[column.key] = [cell.value for cell in cells]
        for part in ("low", "high", "sd"):
            if not all(isnan(getattr(cell, part)) for cell in cells):
                columns[f"{column.key}_{part}"] = [getattr(cell, part) for cell in cells]
        if any(cell.best for cell in cells):
            columns[f"{column.key}_best"] = [cell.best for cell in cells]
    if any(cell.published for row in table.rows for cell in row.cells.values()):
        columns["paper_approximate"] = [
            any(cell.approximate for cell in row.cells.values()) for row in table.rows
        ]
    return csv_bytes(pd.DataFrame(columns).assign(table=table.title), FLOAT_FORMAT)


def as_markdown(table: Table) -> bytes:
    cells = grid(table)
    if table.wide:
        cells[0][1:] = [Shown(f"{column.group}: {column.heading}") for column in table.columns]
    heading, *rows = ("| " + " | ".join(map(_markdown_cell, row)) + " |" for row in cells)
    rule = "|:--|" + "--:|" * (len(cells[0]) - 1)
    notes = " ".join(map(_markdown, table.notes))
    lines = [f"### {_markdown(table.title)}", "", heading, rule, *rows, "", notes, ""]
    return "\n".join(lines).encode()


def as_latex(table: Table) -> bytes:
    cells = grid(table)
    heading, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in cells)
    caption = re.sub(r"^Table \d+\. ", "", table.title)  # LaTeX numbers tables itself
    environment = "table*" if table.wide else "table"
    lines = [
        r"% Needs \usepackage[T1]{fontenc} and \usepackage{booktabs,graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_latex(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        r"\toprule",
        *_latex_groups(groups(table)),
        heading,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\footnotesize\raggedright {_latex(' '.join(table.notes))}\par}}",
        rf"\end{{{environment}}}",
        "",
    ]
    return "\n".join(lines).encode()


def _markdown_cell(cell: Shown) -> str:
    value = f"**{_markdown(cell.value)}**" if cell.best else _markdown(cell.value)
    return f"{value} {_markdown(cell.detail)}".strip()


def _markdown(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|#$~])", r"\\\1", text), quote=False)


def _latex_groups(spans: list[tuple[str, int]]) -> list[str]:
    cells, rules, last = [], "", 0
    for group, span in spans:
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}")
        rules += rf"\cmidrule(lr){{{last + 1}-{last + span}}}" if group else ""
        last += span
    return [" & ".join(cells) + r" \\", rules] if spans else []


def _latex_cell(cell: Shown) -> str:
    value = rf"\textbf{{{_latex(cell.value)}}}" if cell.best else _latex(cell.value)
    if not cell.detail:
        return value
    stacked = rf"{value}\\[-0.3em]{{\scriptsize {_latex(cell.detail)}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"


def _latex(text: str) -> str:
    def escaped(char: str) -> str:
        is_known = char.isascii() or ("À" <= char <= "ž" and char not in _NOT_IN_T1_FONTS)
        # pdfLaTeX stops at a character that it has no glyph for.
        return _LATEX.get(char, char if is_known else f"{{[}}U+{ord(char):04X}{{]}}")

    return "".join(map(escaped, text))
