"""Label lists, and the tables behind class lists, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from bmc.data.listing import IMAGE_SUFFIXES, is_image_name
from bmc.errors import BmcError

PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target")
DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # how far down a header may stand
_IMAGE_ON_A_LATER_LINE = re.compile(rf"(?i)\n.*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})")

Row = tuple[int, list[str]]  # line number, cells


def read_label_list(
    path: Path,
    path_columns: Sequence[str] = PATH_COLUMNS,
    label_columns: Sequence[str] = LABEL_COLUMNS,
) -> dict[str, str]:
    """Each image's label as text, by its path with forward slashes."""
    text = read_text(path)
    rows = named_columns(path, text, path_columns, label_columns) or _bare_pairs(path, text)
    if not rows:
        raise BmcError(
            f"{path} lists no images. It needs a header with the columns {path_columns[0]} and "
            f"{label_columns[0]}, then one image a line."
        )
    labels: dict[str, str] = {}
    for line, (file, label) in rows:
        if not file or not label:
            raise BmcError(f"{path}, line {line}: {file or label!r} needs both a path and a label.")
        if labels.setdefault(file.replace("\\", "/").removeprefix("./"), label) != label:
            raise BmcError(f"{path}, line {line}: {file} was listed before, with another label.")
    return labels


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BmcError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BmcError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).")
    return text


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise BmcError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def named_columns(path: Path, text: str, *wanted: Sequence[str]) -> list[Row]:
    """The wanted columns under the header. The delimiter is the one that splits out their names."""
    for delimiter in DELIMITERS:
        rows = _rows(path, text, delimiter)
        for line, cells in islice(rows, _TITLE_LINES):
            header = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            found = [next((name for name in names if name in header), "") for names in wanted]
            if all(found):
                if twice := [name for name in found if header.count(name) > 1]:
                    raise BmcError(f"{path}, line {line}: two columns are called {twice[0]}.")
                columns = [header.index(name) for name in found]
                return [_pick(path, row, columns, len(header)) for row in rows if row[1] != cells]
    return []


def _pick(path: Path, row: Row, columns: Sequence[int], width: int) -> Row:
    line, cells = row
    if any(cells[width:]):
        raise BmcError(f"{path}, line {line} has too many cells. Quote text that holds a comma.")
    picked = [cells[column] if column < len(cells) else "" for column in columns]
    # A quote left open swallows the lines below it. Notes may span lines too, so those are refused
    # only if a later line names an image.
    if "\n" in "".join(picked) or any(map(_IMAGE_ON_A_LATER_LINE.search, cells)):
        raise BmcError(f"{path}, line {line}: a cell runs over other lines. Is a quote left open?")
    return line, picked


def _bare_pairs(path: Path, text: str) -> list[Row]:
    """Without a header: an image and its label on each line."""
    for delimiter in DELIMITERS:
        _, cells = next(_rows(path, text, delimiter), (0, []))
        if len(cells) > 1 and is_image_name(cells[0]):
            return [_pick(path, row, (0, 1), 2) for row in _rows(path, text, delimiter)]
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    pairs = [(number, [*line.rsplit(maxsplit=1), ""][:2]) for number, line in lines if line]
    return pairs if pairs and is_image_name(pairs[0][1][0]) else []
