"""CSV files in which file and class names stay text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd

from bmc.files import written_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(frame: pd.DataFrame, path: Path, float_format: str | None = None) -> None:
    """Write UTF-8, whole or not at all. Text that would run as a formula gets a leading `'`."""
    safe = frame.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(_as_text)
    with written_atomically(path) as draft:
        # With CSV's standard line ending, a lone carriage return in a name is quoted too.
        safe.to_csv(
            draft,
            index=False,
            float_format=float_format,
            lineterminator="\r\n",
            errors="backslashreplace",
        )


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
