"""A user's labelled images: class folders, or a table of paths and labels."""

import os
import unicodedata
from pathlib import Path
from typing import Any

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses, check_numbered_folders, class_indices
from bmc.data.decoding import check_bit_depth
from bmc.data.file_sets import FileSet, file_ids, stored_name
from bmc.data.label_files import read_label_list
from bmc.data.listing import REPEATED, list_images, log_skipped, skipped_lines
from bmc.data.publications import some
from bmc.data.settings import as_path
from bmc.errors import BmcError, MissingError

_LAYOUT = "Give a folder with one subfolder a class, or a CSV file of path and label."


class Folder(Benchmark):
    """Image files with labels, which are matched to the model's classes by name or index."""

    def __init__(
        self,
        root: Path | str | None,
        *,
        labels: Path | str | None = None,
        name: str | None = None,
        bit_depth: int | None = None,
        **settings: Any,
    ) -> None:
        """
        Args:
            root: A folder with one subfolder a class, or a table whose paths start beside it.
            labels: A table whose paths start at `root`.
            name: In the store and the report. By default, from the root's name and path.
            bit_depth: How many bits the data uses, in files of more than 8 that do not say.
            settings: `count`, `shift`, `ood` and `data_root`, as in `Benchmark`.
        """
        check_bit_depth(bit_depth)
        self.bit_depth = bit_depth
        self._logged: dict[str, str] = {}
        if root is None:
            raise BmcError(f"dataset=folder needs dataset.root. {_LAYOUT}")
        root = as_path(root)
        self.table = None if labels is None else as_path(labels)
        if self.table is None and root.is_file():
            root, self.table = root.parent, root
        # The name depends on both the table and the folder, since changing either changes the data.
        own_name = stored_name(root) if self.table is None else stored_name(self.table, root)
        super().__init__(name or own_name, root, **settings)

    def clean(self, model: ModelClasses | None) -> FileSet:
        if not self.root.is_dir():
            raise MissingError(f"There is no folder {self.root}. {_LAYOUT}")
        names, skipped = self._by_table(self.table) if self.table else self._by_folder()
        if skipped != self._logged:  # a run lists the folder several times
            log_skipped((str(self.root / file), reason) for file, reason in skipped.items())
            self._logged = skipped
        where = str(self.table or self.root)
        if model and not self.table:
            check_numbered_folders(set(names.values()), model, where)
        labels = class_indices(list(names.values()), model, where) if model else None
        files = list(names)
        return FileSet(
            self.root, files, file_ids(files), labels, bit_depth=self.bit_depth, skipped=skipped
        )

    def _by_folder(self) -> tuple[dict[str, str], dict[str, str]]:
        """Each image's label, and the reason for each path that is skipped."""
        listing = list_images(self.root)
        files = list(listing.images)
        if not files:
            lines = skipped_lines(listing.skipped.items())
            raise MissingError(" ".join([f"There are no images in {self.root}.", *lines, _LAYOUT]))
        if loose := [file for file in files if "/" not in file]:
            raise BmcError(
                f"{self.root} has images outside any class folder: {some(loose)}. {_LAYOUT} "
                "For images without labels, use bmc-score."
            )
        for link, file in listing.repeats.items():
            if "/" in link and link.partition("/")[0] != file.partition("/")[0]:
                raise self._two_labels(link, file)
        return {file: file.partition("/")[0] for file in files}, listing.skipped

    def _by_table(self, table: Path) -> tuple[dict[str, str], dict[str, str]]:
        listed: dict[str, str] = {}
        for file, label in read_label_list(table).items():
            if listed.setdefault(self._on_disk(file), label) != label:
                raise BmcError(f"{table} lists {file} under two spellings, with different labels.")
        if not any((self.root / file).exists() for file in listed):
            raise MissingError(
                f"None of the images in {table} exists, starting with {self.root / min(listed)}. "
                "Name the folder that its paths start at: dataset.root=DIR dataset.labels=FILE, or "
                "bmc-fit DIR --labels FILE."
            )
        first: dict[str, str] = {}  # real path: the first name that the table gives it
        for file, label in listed.items():
            same = first.setdefault(os.path.realpath(self.root / file), file)
            if listed[same] != label:
                raise self._two_labels(file, same)
        once = {file: listed[file] for file in first.values()}
        return once, {file: REPEATED for file in listed if file not in once}

    def _two_labels(self, link: str, file: str) -> BmcError:
        return BmcError(
            f"{link} and {file} in {self.root} are one file with two labels. Remove one of them."
        )

    def _on_disk(self, file: str) -> str:
        """Relative to the root if possible, with accents composed as in the real name."""
        file = file.removeprefix(f"{self.root.absolute().as_posix()}/")
        if file.isascii():
            return file
        spellings = [file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file)]
        return next((name for name in spellings if (self.root / name).exists()), file)
