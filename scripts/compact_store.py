"""Copy a store in a form that is small enough to publish.

The copy has few parts, only the rows that count, and no per-position
probabilities. Log-probabilities and features are rounded; all else is copied exactly.
"""

import argparse
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bmc.cli.exits import plain_errors
from bmc.errors import BmcError
from bmc.store import Store, parquet
from bmc.store.layout import Layout

FLOAT32_MANTISSA_BITS = 23
ZSTD_LEVEL = 19


def rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """To `bits` mantissa bits, for a relative error of at most 2^-(bits + 1)."""
    fraction, exponent = np.frexp(values)  # the fraction's leading bit is not stored
    return np.ldexp(np.round(np.ldexp(fraction, bits + 1)), exponent - bits - 1)


def _smaller(rows: pa.Table, bits: int, times: bool) -> pa.Table:
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    if not times:
        columns["seconds"] = pa.nulls(len(rows), pa.float32())
    columns["position_probs"] = pa.nulls(len(rows), pa.list_(pa.float32()))
    for name in columns.keys() & {"log_probs", parquet.column_of("features")}:
        columns[name] = parquet.to_lists(rounded(parquet.to_matrix(rows[name]), bits))
    return pa.table(columns)


def _bytes(tables: list[pa.Table]) -> int:
    return sum(table.nbytes for table in tables)


def compact_set(
    folder: Path, manifests: list[Path], destination: Path, bits: int, times: bool
) -> None:
    footers = [
        json.loads(pq.read_metadata(path).metadata[b"bmc"])
        for path in parquet.part_files(folder)
        if parquet.read_part(path, ["id"]) is not None
    ]
    distinct = {json.dumps(footer["provenance"]): footer["provenance"] for footer in footers}
    provenance = {"log_probs_mantissa_bits": bits, "compacted_from": list(distinct.values())}
    held: list[pa.Table] = []
    numbers = itertools.count()

    def write() -> None:
        path = destination / f"{next(numbers):04d}-compact.parquet"
        about = footers[0] | {"provenance": provenance}
        parquet.write_table(path, pa.concat_tables(held), about, ZSTD_LEVEL)
        held.clear()

    manifest = pa.concat_tables(map(parquet.read_manifest, manifests))
    index = parquet.PartIndex(folder, manifest)
    for _, rows in index.pieces(np.arange(len(manifest)), parquet.PART.names, None):
        rows = _smaller(rows, bits, times)
        if held and (held[0].schema != rows.schema or _bytes(held) >= parquet.PART_BYTES):
            write()
        held.append(rows)
    if held:
        write()


def compact(source: Path, destination: Path, bits: int, times: bool = True) -> None:
    store, old, new = Store(source), Layout(source), Layout(destination)
    if not store.series():
        raise BmcError(f"{old.root} holds no predictions.")
    if new.root.exists():
        raise BmcError(f"{new.root} exists. Remove it, or choose another folder.")
    manifests: dict[Path, set[Path]] = {}
    for series in store.series():
        for name in store.sets(series):
            for key in series.keys:
                folder = old.parts(series.dataset, key, name)
                manifests.setdefault(folder, set()).add(
                    old.manifest(series.dataset, series.view, name)
                )
    for folder, paths in manifests.items():
        compact_set(folder, sorted(paths), new.root / folder.relative_to(old.root), bits, times)
    for path in [old.format_file, *old.catalogs(), *set().union(*manifests.values())]:
        copy = new.root / path.relative_to(old.root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder that holds predictions/")
    parser.add_argument("destination", type=Path, help="where to make the new predictions/")
    parser.add_argument(
        "--bits",
        type=int,
        default=10,
        choices=range(1, FLOAT32_MANTISSA_BITS + 1),
        metavar="1..23",
        help="mantissa bits kept of each rounded value (default: 10; 23 keeps all)",
    )
    parser.add_argument(
        "--without-times",
        dest="times",
        action="store_false",
        help="leave out how long each image took, as when the machine was busy",
    )
    arguments = parser.parse_args()
    with plain_errors():
        compact(arguments.source, arguments.destination, arguments.bits, arguments.times)
    files = Layout(arguments.destination).root.rglob("*")
    print(f"{sum(file.stat().st_size for file in files if file.is_file()) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
