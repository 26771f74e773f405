"""The two kinds of Parquet file, manifests and parts, and how their rows are matched."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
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
        "by_pixels": pa.bool_(),
        "seconds": pa.float32(),
        "device": pa.string(),
    }
)
OUTPUT_PREFIX = "output_"
"""Of the columns that hold a method's further outputs. `position_probs` goes without it."""
PART_BYTES = 32 * 2**20
"""About the largest part. Readers hold one at a time."""


def to_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


def to_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    values = lists.combine_chunks().flatten().to_numpy()
    return values.reshape(len(lists), -1 if len(lists) else 0)


def column_of(output: str) -> str:
    return output if output == "position_probs" else OUTPUT_PREFIX + output


def further_outputs(table: pa.Table) -> dict[str, np.ndarray]:
    """Those that these rows of a part have, by name."""
    return {
        name.removeprefix(OUTPUT_PREFIX): to_matrix(column)
        if pa.types.is_list(column.type)
        else column.to_numpy()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if _is_output(name) and not column.null_count
    }


def part_table(
    images: Listing,
    prediction: Prediction,
    by_pixels: bool,
    seconds: float | None,
    device: str | None,
) -> pa.Table:
    """`seconds` is the time that each of these images took."""
    count = len(prediction)
    columns = [
        *vars(images).values(),
        prediction.label,
        prediction.votes,
        prediction.passes,
        prediction.mu,
        prediction.sigma,
        to_lists(prediction.log_probs.astype(np.float32, copy=False)),
        *(pa.repeat(value, count) for value in (by_pixels, seconds, device)),
    ]
    table = pa.table(columns, schema=PART)
    for name, values in prediction.outputs.items():
        column = to_lists(values) if values.ndim == 2 else pa.array(values)
        table = table.append_column(column_of(name), column)
    if "position_probs" not in prediction.outputs:  # which format 1 has in every part
        table = table.append_column("position_probs", pa.nulls(count, pa.list_(pa.float32())))
    return table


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
            use_byte_stream_split=_float_columns(table.schema),
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata({"bmc": json.dumps({"format": FORMAT, **about})})


def read_table(
    path: Path, schema: pa.Schema, outputs: Collection[str] | None = ()
) -> pa.Table | None:
    """These columns, null where the file predates one; or None if it is absent or damaged.

    Of the further `outputs` (None: all), it adds those that the file has. The table's metadata
    names all that it has; see `outputs_in`.
    """
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    # Decoding from memory keeps a failing disk or network apart from a damaged file.
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        present = _filled_outputs(file)
        further = [column_of(name) for name in present if outputs is None or name in outputs]
        table = file.read([*schema.names, *further], use_threads=False)
    except (pa.ArrowInvalid, OSError):
        log.warning("%s is damaged and left out; a run over its images replaces it.", path)
        return None
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    table = table.select([*schema.names, *further])
    return table.replace_schema_metadata({"outputs": json.dumps(present)})


def outputs_in(table: pa.Table) -> set[str]:
    """The further outputs of the part that `table` was read from."""
    return set(json.loads(table.schema.metadata[b"outputs"]))


def read_part(
    path: Path, columns: Sequence[str] = PART.names, outputs: Collection[str] | None = None
) -> pa.Table | None:
    return read_table(path, pa.schema(map(PART.field, columns)), outputs)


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
        # Within a kind, the row with the most outputs counts.
        refused = manifest["refused"].fill_null(False).to_pylist()
        ranks = [(needs_pixels, 0) for needs_pixels in refused]
        for number, path in enumerate(self.paths):
            if (table := read_part(path, ["id", "content_hash", "by_pixels"], ())) is None:
                continue
            kinds, outputs = table["by_pixels"].fill_null(False).to_pylist(), len(outputs_in(table))
            for row, identity in enumerate(identities(table)):
                place = places.get(identity)
                if place is not None and (rank := (kinds[row], outputs)) >= ranks[place]:
                    self.part[place], self.row[place], ranks[place] = number, row, rank

    def pieces(
        self, wanted: np.ndarray, columns: Sequence[str], outputs: Collection[str] | None = ()
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Part by part, which of the `wanted` places in the manifest it answers, and those rows."""
        parts = self.part[wanted]
        for number in np.unique(parts[parts >= 0]):
            if (table := read_part(self.paths[number], columns, outputs)) is not None:
                places = wanted[parts == number]
                rows = self.row[places]
                is_whole = np.array_equal(rows, np.arange(len(table)))
                yield places, table if is_whole else table.take(rows)


def _is_output(column: str) -> bool:
    return column == "position_probs" or column.startswith(OUTPUT_PREFIX)


def _filled_outputs(file: pq.ParquetFile) -> list[str]:
    """`position_probs` is a column of every part, but null in most."""
    names = [
        name.removeprefix(OUTPUT_PREFIX) for name in file.schema_arrow.names if _is_output(name)
    ]
    if "position_probs" in names:
        first = next(file.iter_batches(1, columns=["position_probs"], use_threads=False), None)
        if first is None or first[0].null_count:
            names.remove("position_probs")
    return names


def _float_columns(schema: pa.Schema) -> list[str]:
    """Splitting floats into byte planes lets zstd see their repetitive signs and exponents."""
    leaves = {
        f"{one.name}.list.element" if pa.types.is_list(one.type) else one.name: getattr(
            one.type, "value_type", one.type
        )
        for one in schema
    }
    return [name for name, kind in leaves.items() if pa.types.is_floating(kind)]
