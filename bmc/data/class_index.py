"""A model's class names from a file: one a line, a table, JSON or a Python literal."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bmc.data.classes import whole_number
from bmc.data.label_files import DELIMITERS, named_columns, read_text
from bmc.errors import BmcError

_NAME_COLUMNS = ("name", "classname", "class", "label", "category")
_INDEX_COLUMNS = ("index", "classindex", "idx", "id", "classid")
_LITERAL = re.compile(r"""\{|\[\s*["'\[{\d]""")  # but not a class called [UNK]
_NUMBERED_LINE = re.compile(r"""["']?(\d+)["']?\s*:(?=[\s"'])\s*(.*?)[\s,]*""")
_FORMS = 'Give a list ["cat", "dog"], an index {"0": "cat", "1": "dog"} or {"cat": 0, "dog": 1}.'


def read_class_names(path: Path | str) -> list[str]:
    """Names in the order of a model's outputs: one a line, JSON, or a table with their indices."""
    path = Path(path).expanduser()
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    if names := _structured_names(path, text):
        return names
    if rows := named_columns(path, text, _INDEX_COLUMNS, _NAME_COLUMNS):
        return _in_index_order(path, [cells for _, cells in rows])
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


def _single_cell(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma, and may pad the line with empty cells."""
    cell = line.strip().rstrip(DELIMITERS).strip()
    quoted = re.fullmatch(r'"(.*)"', cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell


def _structured_names(path: Path, text: str) -> list[str] | None:
    """The names in the order of a model's outputs. None if the text is in none of these forms."""
    text = text.strip()
    if path.suffix.lower() == ".json" or _LITERAL.match(text):
        return _in_index_order(path, _numbered(path, _parsed(path, text)))
    lines = [_NUMBERED_LINE.fullmatch(line.strip()) for line in text.split("\n") if line.strip()]
    if lines and all(lines):
        return _in_index_order(path, [(line[1], _unquoted(line[2])) for line in lines if line])
    return None


def _in_index_order(path: Path, pairs: Sequence[Sequence[str]]) -> list[str]:
    """From (index, name) pairs in any order, which must name every index from 0 once."""
    by_index = {whole_number(index): name for index, name in pairs}
    names = [by_index.get(index, "") for index in range(max(len(pairs), 1))]
    if not all(names):
        raise BmcError(f"{path} has no name for index {names.index('')}; indices start at 0.")
    return names


def _parsed(path: Path, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text)
        raise BmcError(f"{path} is neither JSON nor a Python literal: {error}. {_FORMS}") from None


def _numbered(path: Path, content: Any) -> list[tuple[str, str]]:
    if isinstance(content, dict):
        content = content.get("id2label", content)  # Hugging Face's config.json
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if isinstance(content, dict):
        if all(type(value) is int for value in content.values()) and all(
            isinstance(key, str) for key in content
        ):  # torchvision's class_to_idx
            return [(str(index), name) for name, index in content.items()]
        if all(whole_number(str(key)) is not None for key in content):
            return [(str(index), _name(path, entry)) for index, entry in content.items()]
    raise BmcError(f"{path} does not say which output each class is. {_FORMS}")


def _name(path: Path, entry: Any) -> str:
    match entry:
        case str() | int():
            return str(entry).strip()
        case [str(), str(name)]:  # Keras's ["n01440764", "tench"]
            return name
    raise BmcError(f"{path} has {entry!r:.60} in place of a class name. {_FORMS}")


def _unquoted(text: str) -> str:
    if re.fullmatch(r"""(["']).*\1""", text):
        with suppress(ValueError, SyntaxError):
            if isinstance(name := ast.literal_eval(text), str):
                return name
        return text[1:-1]
    return text
