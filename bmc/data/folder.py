"""A user's labelled images: class folders, or a table of paths and labels."""

import unicodedata
from pathlib import Path
from typing import Any

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses, class_indices
from bmc.data.files import FileSet, file_ids, images_under, stored_name
from bmc.data.publications import some
from bmc.data.settings import as_path
from bmc.data.tables import read_label_list
from bmc.errors import BmcError, MissingError

_LAYOUT = "dataset.root is a folder with one subfolder a class, or a CSV file of path and label."


class Folder(Benchmark):
    def __init__(
        self,
        root: Path | str | None,
        *,
        labels: Path | str | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        """The paths in a table start at `root`, or beside the table if that is `root` itself."""
        if root is None:
            raise BmcError(f"dataset=folder needs dataset.root. {_LAYOUT}")
        root = as_path(root)
        self.table = None if labels is None else as_path(labels)
        if self.table is None and root.is_file():
            root, self.table = root.parent, root
        # Two tables over one folder are two datasets, and so is one table over two folders.
        own_name = stored_name(root) if self.table is None else stored_name(self.table, root)
        super().__init__(name or own_name, root, **settings)

    def clean(self, model: ModelClasses | None) -> FileSet:
        if not self.root.is_dir():
            raise MissingError(f"There is no folder {self.root}. {_LAYOUT}")
        names = self._by_folder() if self.table is None else self._by_table(self.table)
        where = str(self.table or self.root)
        labels = class_indices(list(names.values()), model, where) if model else None
        return FileSet(self.root, list(names), file_ids(list(names)), labels)

    def _by_folder(self) -> dict[str, str]:
        files = images_under(self.root)
        if not files:
            raise MissingError(f"There are no images in {self.root}. {_LAYOUT}")
        if loose := [file for file in files if "/" not in file]:
            raise BmcError(
                f"{self.root} has images outside any class folder: {some(loose)}. {_LAYOUT} "
                "For images without labels, use bmc-score."
            )
        return {file: file.partition("/")[0] for file in files}

    def _by_table(self, table: Path) -> dict[str, str]:
        listed: dict[str, str] = {}
        for file, label in read_label_list(table).items():
            if listed.setdefault(self._on_disk(file), label) != label:
                raise BmcError(f"{table} lists {file} under two spellings, with different labels.")
        if not any((self.root / file).exists() for file in listed):
            raise MissingError(
                f"None of the images in {table} exists, starting with {self.root / min(listed)}. "
                "Name the folder that its paths start at: dataset.root=DIR dataset.labels=FILE."
            )
        return listed

    def _on_disk(self, file: str) -> str:
        """Relative to the root if possible, with accents composed as in the real name."""
        file = file.removeprefix(f"{self.root.absolute().as_posix()}/")
        if file.isascii():
            return file
        spellings = [file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file)]
        return next((name for name in spellings if (self.root / name).exists()), file)
