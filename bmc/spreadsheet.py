"""CSV files in which file and class names stay text when a spreadsheet opens them."""

from pathlib import Path

import pandas as pd

from bmc.files import written_atomically

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_bytes(frame: pd.DataFrame, float_format: str | None = None) -> bytes:
    """UTF-8. Text that would run as a formula gets a leading `'`."""
    safe = frame.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(_as_text)
    # With CSV's standard line ending, a lone carriage return in a name is quoted too.
    text = safe.to_csv(index=False, float_format=float_format, lineterminator="\r\n")
    return text.encode(errors="backslashreplace")


def write_csv(frame: pd.DataFrame, path: Path, float_format: str | None = None) -> None:
    with written_atomically(path) as draft:
        draft.write_bytes(csv_bytes(frame, float_format))


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
