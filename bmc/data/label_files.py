"""Label lists and class lists, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bmc.data.class_index import in_index_order, structured_names
from bmc.data.listing import IMAGE_SUFFIXES, is_image_name
from bmc.errors import BmcError

PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target")
_NAME_COLUMNS = ("name", "classname", "class", "label", "category")
_INDEX_COLUMNS = ("index", "classindex", "idx", "id", "classid")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # how far down a header may stand

Row = tuple[int, list[str]]  # line number, cells


def read_label_list(
    path: Path,
    path_columns: Sequence[str] = PATH_COLUMNS,
    label_columns: Sequence[str] = LABEL_COLUMNS,
) -> dict[str, str]:
    """Each image's label as text, by its path with forward slashes."""
    text = _read_text(path)
    rows = _named_columns(path, text, path_columns, label_columns) or _bare_pairs(path, text)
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


def read_class_names(path: Path | str) -> list[str]:
    """Names in the order of a model's outputs: one a line, JSON, or a table with their indices."""
    path = Path(path).expanduser()
    text = _read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if names := structured_names(path, text):
        return names
    if rows := _named_columns(path, text, _INDEX_COLUMNS, _NAME_COLUMNS):
        return in_index_order(path, [cells for _, cells in rows])
    names = [_single_cell(line) for line in text.rstrip().split("\n")]
    while names and not names[-1]:
        names.pop()
    # Dropping a blank line or keeping it would shift every later class, one way or the other.
    if not names or not all(names):
        line = [*names, ""].index("") + 1
        raise BmcError(f"{path}, line {line} is empty. List one class name on every line.")
    return _without_indices(names)


def _without_indices(names: list[str]) -> list[str]:
    """Places365 ends each line with its index; other lists start with it."""
    for pattern in (r"(.+)[ ,;\t]{}", r"{}[ ,;:\t](.+)"):
        matches = (re.fullmatch(pattern.format(index), name) for index, name in enumerate(names))
        bare = [_single_cell(match[1]) for match in matches if match]
        if len(bare) == len(names) and len(set(bare)) > 1:  # but "grade 0", "grade 1" are names
            return bare
    return names


def _read_text(path: Path) -> str:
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


def _named_columns(path: Path, text: str, *wanted: Sequence[str]) -> list[Row]:
    """The wanted columns under the first line that names them all, whatever separates them."""
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for line, cells in rows:
            header = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            found = [next((name for name in names if name in header), None) for names in wanted]
            if all(found):
                if twice := [name for name in found if header.count(str(name)) > 1]:
                    raise BmcError(f"{path}, line {line}: two columns are called {twice[0]}.")
                columns = [header.index(str(name)) for name in found]
                return [_pick(path, row, columns, len(header)) for row in rows if row[1] != cells]
            if line >= _TITLE_LINES:
                break
    return []


def _pick(path: Path, row: Row, columns: Sequence[int], width: int) -> Row:
    line, cells = row
    if any(cells[width:]):
        raise BmcError(f"{path}, line {line} has too many cells. Quote text that holds a comma.")
    picked = [cells[column] if column < len(cells) else "" for column in columns]
    # A note may run over several lines, but not over other images' lines.
    run_on = "".join(cell.partition("\n")[2] for cell in cells).lower()
    if any("\n" in cell for cell in picked) or (
        run_on and any(s in run_on for s in IMAGE_SUFFIXES)
    ):
        raise BmcError(f"{path}, line {line}: a cell runs over other lines. Is a quote left open?")
    return line, picked


def _bare_pairs(path: Path, text: str) -> list[Row]:
    """Without a header: an image and its label on each line."""
    for delimiter in _DELIMITERS:
        _, cells = next(_rows(path, text, delimiter), (0, []))
        if len(cells) > 1 and is_image_name(cells[0]):
            return [_pick(path, row, (0, 1), 2) for row in _rows(path, text, delimiter)]
    lines = enumerate(map(str.strip, text.split("\n")), start=1)
    pairs = [(number, [*line.rsplit(maxsplit=1), ""][:2]) for number, line in lines if line]
    return pairs if pairs and is_image_name(pairs[0][1][0]) else []


def _single_cell(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma, and may pad the line with empty cells."""
    cell = line.strip().rstrip(_DELIMITERS).strip()
    quoted = re.fullmatch(r'"(.*)"', cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell
