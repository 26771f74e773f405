"""Writing files whole or not at all, hashing and naming them, and where downloads are kept."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write to; it takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def name_as_text(name: str | Path) -> str:
    """A file's name may hold bytes that are not UTF-8, which no table could store."""
    return os.fsencode(name).decode(errors="backslashreplace")


def cache_folder() -> Path:
    """Where downloaded weights and the demo's trained network live."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bmc"
