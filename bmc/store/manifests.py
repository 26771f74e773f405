"""Keeping manifests true. They only grow, except where a source image has changed or gone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from bmc.store import parquet
from bmc.store.records import Listing, SetName

Entries = dict[str, dict[str, Any]]
"""A manifest's rows by image id, in order."""


class Source(NamedTuple):
    """A source image as it is now."""

    content_hash: str
    label: int
    """-1 if it has none, or this run did not look."""


Lookup = Callable[[str], Source | None]
"""From a source id to that image, or to None if the dataset no longer holds it."""


def read_rows(path: Path) -> Entries:
    return {row["id"]: row for row in parquet.read_manifest(path).to_pylist()}


@contextmanager
def edited(path: Path, name: SetName, lock: AbstractContextManager) -> Iterator[Entries]:
    """An edit that changes nothing leaves the file alone, and so the store's fingerprint."""
    with lock:
        rows = read_rows(path)
        before = list(rows.values())
        yield rows
        if list(rows.values()) != before:
            table = pa.Table.from_pylist(list(rows.values()), schema=parquet.MANIFEST)
            parquet.write_table(path, table, {"set": asdict(name)})


def put_first(rows: Entries, images: Listing, source_hashes: Mapping[str, str]) -> None:
    """List `images` as they are now, ahead of what earlier runs listed."""
    earlier = dict(rows)
    rows.clear()
    for image, source, content, label in zip(*vars(images).values(), strict=True):
        before = earlier.pop(image, {})
        same = before if before.get("content_hash") == content else {}
        rows[image] = {
            "id": image,
            "source_id": source,
            "content_hash": content,
            "label": int(label),
            "unreadable": same.get("unreadable", not content),
            "source_hash": source_hashes.get(source),
            "refused": same.get("refused"),
        }
    rows.update(earlier)


def inherit(rows: Entries, earlier: Entries, *, labels: bool) -> None:
    """Add the images of another manifest, with their labels only if those still hold."""
    for image, row in earlier.items():
        rows.setdefault(image, row if labels else row | {"label": -1})


def follow(rows: Entries, lookup: Lookup, clean: Entries, *, labels: bool) -> None:
    """Bring every row in line with its source image, and with its label too if `labels`.

    `clean` is the clean manifest beside this one, for rows that do not record their source's hash.
    """
    for image, row in list(rows.items()):
        source = lookup(row["source_id"])
        if source is None:
            del rows[image]
            continue
        own = row if image == row["source_id"] else clean.get(row["source_id"], {})
        changes: dict[str, Any] = {"label": source.label} if labels and source.label >= 0 else {}
        if (row["source_hash"] or own.get("content_hash")) not in (None, source.content_hash):
            # No stored copy of the old image has this hash, so none of them counts any more.
            changes |= dict.fromkeys(("content_hash", "source_hash"), source.content_hash)
            changes |= {"unreadable": not source.content_hash, "refused": None}
        rows[image] = row | changes
