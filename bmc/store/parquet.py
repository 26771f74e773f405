"""The two kinds of Parquet file, manifests and parts, and how their rows are matched."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bmc.prediction import Prediction
from bmc.store.layout import FORMAT, new_file
from bmc.store.records import Listing

log = logging.getLogger(__name__)

_IMAGE = {
    "id": pa.string(),
    "source_id": pa.string(),
    "content_hash": pa.string(),
    "label": pa.int32(),
}
MANIFEST = pa.schema(
    {**_IMAGE, "unreadable": pa.bool_(), "source_hash": pa.string(), "refused": pa.bool_()}
)
PART = pa.schema(
    {
        **_IMAGE,
        "predicted": pa.int32(),
        "votes": pa.int32(),
        "passes": pa.int32(),
        "mu": pa.float32(),
        "sigma": pa.float32(),
        "log_probs": pa.list_(pa.float32()),
        "position_probs": pa.list_(pa.float32()),
        "by_pixels": pa.bool_(),
    }
)
PART_BYTES = 32 * 2**20
"""About the largest part. Readers hold one at a time."""
# Splitting floats into byte planes lets zstd see their repetitive signs and exponents.
_FLOATS = ["mu", "sigma", "log_probs.list.element", "position_probs.list.element"]


def to_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, np.asarray(matrix, dtype=np.float32).ravel())


def to_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    values = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), -1 if len(lists) else 0)


def part_table(images: Listing, prediction: Prediction, by_pixels: bool) -> pa.Table:
    positions = prediction.position_probs
    columns = [
        *vars(images).values(),
        prediction.label,
        prediction.votes,
        prediction.passes,
        prediction.mu,
        prediction.sigma,
        to_lists(prediction.log_probs),
        [None] * len(images.ids) if positions is None else to_lists(positions),
        [by_pixels] * len(images.ids),
    ]
    return pa.table(columns, schema=PART)


def write_table(path: Path, table: pa.Table, about: Mapping[str, Any], level: int = 3) -> None:
    """Write whole or not at all, with `about` in the footer and a checksum on every page."""
    with (
        new_file(path) as file,
        pq.ParquetWriter(
            file,
            table.schema,
            compression="zstd",
            compression_level=level,
            use_dictionary=False,
            use_byte_stream_split=_FLOATS,
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata({"bmc": json.dumps({"format": FORMAT, **about})})


def read_table(path: Path, schema: pa.Schema) -> pa.Table | None:
    """These columns, null where the file predates one; or None if it is absent or damaged."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    # Decoding from memory keeps a failing disk or network apart from a damaged file.
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        table = file.read(schema.names, use_threads=False)
    except (pa.ArrowInvalid, OSError):
        log.warning("%s is damaged and left out; a run over its images replaces it.", path)
        return None
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table.select(schema.names)


def read_part(path: Path, columns: Sequence[str] = PART.names) -> pa.Table | None:
    return read_table(path, pa.schema(map(PART.field, columns)))


def read_manifest(path: Path) -> pa.Table:
    table = read_table(path, MANIFEST)
    return MANIFEST.empty_table() if table is None else table


def part_files(folder: Path) -> list[Path]:
    # Hidden files are drafts, or the "._" companions that macOS adds to copies.
    return sorted(folder.glob("[!.]*.parquet"))


def identities(table: pa.Table) -> list[tuple[str, str]]:
    """A row answers for an image only while both its id and its content are the same."""
    return list(zip(table["id"].to_pylist(), table["content_hash"].to_pylist(), strict=True))


class PartIndex:
    """For each image of a manifest, the one row in a folder of parts that answers for it."""

    def __init__(self, folder: Path, manifest: pa.Table) -> None:
        self.paths = part_files(folder)
        self.part, self.row = np.full((2, len(manifest)), -1)
        places = {identity: place for place, identity in enumerate(identities(manifest))}
        # A user's image has two kinds of row: from when it went by its name, and by its pixels.
        # The first kind gives way to the second, and to the finding that the file is unreadable.
        needs_pixels = manifest["refused"].fill_null(False).to_numpy().copy()
        for number, path in enumerate(self.paths):
            if (table := read_part(path, ["id", "content_hash", "by_pixels"])) is None:
                continue
            kinds = table["by_pixels"].to_pylist()
            for row, identity in enumerate(identities(table)):
                place = places.get(identity)
                if place is not None and (kinds[row] or not needs_pixels[place]):
                    self.part[place], self.row[place] = number, row
                    needs_pixels[place] = bool(kinds[row])

    def pieces(
        self, wanted: np.ndarray, columns: Sequence[str]
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Part by part, which of the `wanted` places in the manifest it answers, and those rows."""
        parts = self.part[wanted]
        for number in np.unique(parts[parts >= 0]):
            if (table := read_part(self.paths[number], columns)) is not None:
                places = wanted[parts == number]
                yield places, table.take(self.row[places])
