"""Where everything lies under `predictions/`, and the version of that format."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from bmc.errors import BmcError
from bmc.files import written_atomically
from bmc.store.records import SetName

FORMAT = 1


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def folder_name(text: str) -> str:
    """`text` if any file system takes it; otherwise a safe likeness that is still unique."""
    safe = re.sub(r"[^a-z0-9_-]", "_", text.lower())[:60]
    return text if text and safe == text else f"{safe}-{digest(text)}"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise BmcError(
            f"{path} is damaged ({error}). Delete it and repeat the runs; "
            "the stored predictions are reused."
        ) from error


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Written whole or not at all."""
    try:
        with written_atomically(path) as draft, draft.open("wb") as file:
            yield file
    except OSError as error:
        raise BmcError(
            f"Cannot write in {path.parent}: {error.strerror or error}. What is stored is safe; "
            "put that right and run the same command again."
        ) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    with new_file(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


class Layout:
    def __init__(self, out: Path) -> None:
        self.root = Path(out) / "predictions"
        self.format_file = self.root / "format.json"
        if self.format_file.exists():
            found = read_json(self.format_file)["format"]
            if found > FORMAT:
                raise BmcError(
                    f"{self.root} has store format {found}, but this release reads formats up to "
                    f"{FORMAT}. Upgrade block-masking-confidence, or choose another folder."
                )

    def catalogs(self) -> list[Path]:
        return sorted(self.root.glob("*/catalog.json"))

    def catalog(self, dataset: str) -> Path:
        return self.root / folder_name(dataset) / "catalog.json"

    def manifest(self, dataset: str, view: str, name: SetName) -> Path:
        file_name = f"{folder_name(str(name))}.parquet"
        return self.root / folder_name(dataset) / "manifests" / view / file_name

    def parts(self, dataset: str, key: str, name: SetName) -> Path:
        return self.root / folder_name(dataset) / key / folder_name(str(name))
