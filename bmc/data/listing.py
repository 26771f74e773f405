"""Finding the images in a folder, and accounting for everything else in it."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bmc.data.formats import dicom
from bmc.data.publications import some
from bmc.files import name_as_text

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".avif", ".heic", ".heif", ".hif"),
    *dicom.SUFFIXES,
    # Not decoded, but listed so that they count as unreadable images.
    *(".jxl", ".dng"),
)
_HOUSEKEEPING = frozenset(
    {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)

NOT_AN_IMAGE = "not of a known image type"
HIDDEN = "hidden or housekeeping"
REPEATED = "reached by another path too"


@dataclass
class Listing:
    """Paths are relative to the folder, with forward slashes."""

    images: dict[str, str] = field(default_factory=dict)  # path: real path, sorted by path
    skipped: dict[str, str] = field(default_factory=dict)  # path: reason; folders end in /
    repeats: dict[str, str] = field(default_factory=dict)  # link: the image that it repeats


class _Entry(NamedTuple):
    name: str
    real: str
    is_link: bool
    reason: str | None  # why it is left out; None for an image
    has_other_suffix: bool = False  # left out for its name alone, so it may still be DICOM


def list_images(folder: Path) -> Listing:
    """A user's images, each once: under its own name rather than a link's, if it has both."""
    listing = Listing()
    names: dict[str, str] = {}  # real path: the name that it is listed under
    entries = sorted(_walk(folder), key=lambda entry: (entry.is_link, entry.name))
    for name, real, _, reason, has_other_suffix in entries:
        if reason and not (has_other_suffix and _holds_dicom(real)):
            listing.skipped[name] = reason
        elif names.setdefault(real, name) != name:
            listing.skipped[name], listing.repeats[name] = REPEATED, names[real]
    listing.images = dict(sorted((name, real) for real, name in names.items()))
    return listing


def images_under(folder: Path) -> list[str]:
    """A published dataset's images, sorted. Two of its names may well link to equal files."""
    return sorted(entry.name for entry in _walk(folder) if not entry.reason)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def skipped_lines(skipped: Iterable[tuple[str, str]]) -> list[str]:
    """From paths and their reasons, one sentence a reason."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in sorted(skipped):
        text = name_as_text(path)
        by_reason.setdefault(reason, []).append(text if text.isprintable() else repr(text))
    return [
        f"Skipped {len(paths):,} ({reason}): {some(paths, 10)}."
        for reason, paths in by_reason.items()
    ]


def log_skipped(skipped: Iterable[tuple[str, str]]) -> None:
    for line in skipped_lines(skipped):
        logging.getLogger(__name__).warning("%s", line)


def _walk(root: Path) -> Iterator[_Entry]:
    top = os.path.realpath(root)
    # Following a link to a folder above the root would list images from outside the root.
    above = {str(parent) for parent in Path(top).parents}
    waiting, seen = deque([("", top)]), set()
    while waiting:
        prefix, folder = waiting.popleft()
        if folder in seen or folder in above:
            yield _Entry(prefix, folder, True, REPEATED)
            continue
        seen.add(folder)
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            is_link = entry.is_symlink()
            real = os.path.realpath(entry.path) if is_link else entry.path
            # `DirEntry.is_dir` raises for a link that points at itself; `Path.is_dir` does not.
            is_folder = Path(real).is_dir() if is_link else entry.is_dir()
            name = prefix + entry.name + ("/" if is_folder else "")
            if entry.name.startswith(".") or entry.name in _HOUSEKEEPING:
                yield _Entry(name, real, is_link, HIDDEN)
            elif is_folder:
                # Links go last, so that a folder is listed under its own name, not a link's.
                (waiting.append if is_link else waiting.appendleft)((name, real))
            else:
                # A broken link stays, to be named as unreadable. Opening a pipe would block.
                is_file = _is_file_or_absent(real) if is_link else entry.is_file()
                if is_file and is_image_name(name):
                    yield _Entry(name, real, is_link, None)
                else:
                    yield _Entry(name, real, is_link, NOT_AN_IMAGE, has_other_suffix=is_file)


def _is_file_or_absent(path: str) -> bool:
    return Path(path).is_file() or not Path(path).exists()


def _holds_dicom(real: str) -> bool:
    """Scanners name their files by numbers, without a suffix. DICOMDIR is only their index."""
    path = Path(real)
    if path.name == "DICOMDIR" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return dicom.is_dicom(file.read(dicom.HEAD))
    except OSError:
        return False
