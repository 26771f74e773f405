"""Sets of image files."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bmc.data.decoding import check_bit_depth, open_benchmark_image, open_image
from bmc.data.listing import REPEATED, Listing, list_images, log_skipped, skipped_lines
from bmc.data.sets import Fit, ImageSet, digest
from bmc.errors import MissingError, UnreadableImageError
from bmc.files import file_digest, name_as_text


class FileSet(ImageSet):
    """Users' files, decoded as a viewer shows them."""

    published = False

    def __init__(
        self,
        folder: Path,
        files: Sequence[str],
        ids: Sequence[str],
        labels: ArrayLike | None = None,
        *,
        bit_depth: int | None = None,
        skipped: Mapping[str, str] | None = None,
    ) -> None:
        """`bit_depth` is `open_image`'s. `skipped` says why other paths were left out."""
        check_bit_depth(bit_depth)
        super().__init__(ids, labels)
        self.folder, self.bit_depth, self.skipped = folder, bit_depth, skipped or {}
        self._files = files  # relative to the folder; as text, since 437,513 Paths are slow to make

    @property
    def paths(self) -> list[Path]:
        return [self.path(index) for index in range(len(self))]

    def path(self, index: int) -> Path:
        return self.folder / self._files[self.rows[index]]

    def content_hash(self, index: int) -> str:
        try:
            return hash_at_depth(file_digest(self.path(index)), self.bit_depth)
        except OSError as error:
            raise UnreadableImageError(
                f"Cannot read {self.path(index)}: {error.strerror}"
            ) from None

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        return fit(open_image(self.path(index), self.bit_depth))


class BenchmarkFileSet(FileSet):
    """A published benchmark's files, with its standard decoding."""

    published = True

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        return fit(open_benchmark_image(self.path(index)))


def hash_at_depth(file_hash: str, bit_depth: int | None) -> str:
    """Without a depth it is the file's own, by which score files know their fitting images."""
    return file_hash if bit_depth is None else digest(file_hash, bit_depth)


def image_files(paths: Iterable[Path | str], bit_depth: int | None = None) -> FileSet:
    """The given files and the images under the given folders, each once, without labels.

    Args:
        paths: Files and folders. Whatever is skipped in them is counted in the log.
        bit_depth: How many bits the data uses, in files of more than 8 that do not say.
    """
    # Real path: (the path as given, its part below the folder that was named).
    found: dict[str, tuple[str, str]] = {}
    skipped: dict[str, str] = {}
    for path in (Path(given).expanduser() for given in paths):
        if path.is_dir():
            folder, listing = path, list_images(path)
        elif path.is_file():
            folder, listing = path.parent, Listing({path.name: str(path.resolve())})
        else:
            raise MissingError(f"{path} is neither a file nor a folder.")
        if not listing.images:
            lines = skipped_lines(listing.skipped.items())
            raise MissingError(
                " ".join([f"There are no images in {path} or its subfolders.", *lines])
            )
        skipped |= {str(folder / file): reason for file, reason in listing.skipped.items()}
        for file, real in listing.images.items():
            given = str(folder / file)
            if found.setdefault(real, (given, file))[0] != given:
                skipped[given] = REPEATED
    # A file that was named itself is read, even if its folder's listing skips it.
    for given, _ in found.values():
        skipped.pop(given, None)
    log_skipped(skipped.items())
    names = [name for _, name in found.values()]
    # Files with equal names get a hash of their path in front. The path itself would put the
    # machine's folders into the store.
    hashed = [f"{digest(name_as_text(path))[:12]}/{name}" for path, (_, name) in found.items()]
    ids = file_ids(_unique(names, hashed))
    files = [given for given, _ in found.values()]
    return FileSet(Path(), files, ids, bit_depth=bit_depth, skipped=skipped)


def file_ids(files: Sequence[str]) -> list[str]:
    """The same however accents are composed, unless that alone tells two files apart."""
    names = [name_as_text(file) for file in files]
    return _unique([unicodedata.normalize("NFC", name) for name in names], names)


def _unique(names: Sequence[str], otherwise: Sequence[str]) -> list[str]:
    uses = Counter(names)
    return [
        name if uses[name] == 1 else other for name, other in zip(names, otherwise, strict=True)
    ]


def stored_name(*paths: Path) -> str:
    """The first path's name, and enough of a hash of all to tell `cats/val` from `dogs/val`."""
    whole = [path.resolve() for path in paths]
    name = whole[0].stem if whole[0].is_file() else whole[0].name
    return f"{name_as_text(name)}-{digest(*map(str, whole))[:6]}"
