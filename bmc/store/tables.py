"""The two kinds of Parquet file, manifests and parts, and how their rows are matched."""

import json
import logging
from collections.abc import Mapping, Sequence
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
MANIFEST = pa.schema({**_IMAGE, "unreadable": pa.bool_()})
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
    }
)
# Splitting floats into byte planes lets zstd see their repetitive signs and exponents.
_FLOATS = ["mu", "sigma", "log_probs.list.element", "position_probs.list.element"]


def to_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, np.asarray(matrix, dtype=np.float32).ravel())


def to_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    values = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), -1 if len(lists) else 0)


def part_table(images: Listing, prediction: Prediction) -> pa.Table:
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


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table | None:
    """The file's rows, or None if it is absent or damaged."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    # Decoding from memory keeps a failing disk or network apart from a damaged file.
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return file.read(columns, use_threads=False)
    except (pa.ArrowInvalid, OSError):
        log.warning("%s is damaged and left out; a run over its images replaces it.", path)
        return None


def read_manifest(path: Path) -> pa.Table:
    table = read_table(path)
    return MANIFEST.empty_table() if table is None else table


def part_files(folder: Path) -> list[Path]:
    # Hidden files are drafts, or the "._" companions that macOS adds to copies.
    return sorted(folder.glob("[!.]*.parquet"))


def read_parts(folder: Path, columns: Sequence[str]) -> pa.Table:
    tables = [read_table(path, columns) for path in part_files(folder)]
    whole = [table for table in tables if table is not None]
    return pa.concat_tables(whole) if whole else PART.empty_table().select(columns)


def identities(table: pa.Table) -> list[tuple[str, str]]:
    """A row answers for an image only while both its id and its content are the same."""
    return list(zip(table["id"].to_pylist(), table["content_hash"].to_pylist(), strict=True))


def matching_rows(manifest: pa.Table, parts: pa.Table) -> np.ndarray:
    """For each image of the manifest its one row in `parts`, or -1."""
    rows = {identity: row for row, identity in enumerate(identities(parts))}
    return np.array([rows.get(identity, -1) for identity in identities(manifest)], dtype=np.int64)
