"""Adding to the store. Parts need no lock; the catalog and manifests change under one."""

import copy
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from bmc.prediction import Prediction
from bmc.store import tables
from bmc.store.layout import FORMAT, Layout, digest, read_json, write_json
from bmc.store.reading import as_series
from bmc.store.records import Inference, Listing, Series, SetName, Subject


class StoreWriter:
    """Writes one model's results on one dataset. Any number of processes may share a store."""

    def __init__(self, out: Path, subject: Subject) -> None:
        self.layout = Layout(out)
        self.subject = subject
        self.view = digest([subject.seed, subject.view])
        self._catalog_file = self.layout.catalog(subject.dataset)
        self._catalog_file.parent.mkdir(parents=True, exist_ok=True)
        if not self.layout.format_file.exists():
            write_json(self.layout.format_file, {"format": FORMAT})

    def key(self, inference: Inference) -> str:
        """Names everything that changes the stored numbers, and nothing else."""
        return f"{inference.method}-{digest(self._key_fields(inference))}"

    def declare(
        self,
        inferences: Sequence[Inference],
        asked: Mapping[SetName, int],
        alpha: float | None = None,
        experiment: str | None = None,
    ) -> Series:
        """Record a series and how many images of each set it is to cover.

        One inference makes that method's series, and BMC's with MC dropout's the ensemble's.
        """
        subject = self.subject
        settings = {name: value for one in inferences for name, value in one.settings.items()}
        model = {
            "model": subject.model,
            "weights_hash": subject.weights_hash,
            "description": subject.description,
            "seed": subject.seed,
        }
        # The algorithm's version is left out, so that a newer one takes over the series.
        identity = model | {
            "method": inferences[0].method if len(inferences) == 1 else "ensemble",
            "settings": settings if alpha is None else settings | {"alpha": float(alpha)},
            "precision": inferences[0].precision,
        }
        keys = tuple(self.key(inference) for inference in inferences)
        with self._edited_catalog() as catalog:
            # A digest of the source, since a store is published and a path may be private.
            source = digest([subject.model, subject.weights_source])
            catalog["weights"][source] = subject.weights_hash
            entry = catalog["series"].setdefault(
                digest(identity), identity | {"experiments": [], "sets": []}
            )
            counts = {SetName(*name): count for *name, count in entry["sets"]}
            counts |= {name: max(count, counts.get(name, 0)) for name, count in asked.items()}
            entry["sets"] = [[*astuple(name), counts[name]] for name in sorted(counts)]
            if experiment:
                entry["experiments"] = sorted({*entry["experiments"], experiment})
            entry["keys"] = list(keys)
            entry.setdefault("weights_name", Path(subject.weights_source).name)
            # Corrected class names also apply to the model's methods that are not run again.
            for other in catalog["series"].values():
                if digest({name: other[name] for name in model}) == digest(model):
                    other["view"] = self.view
        return as_series(subject.dataset, entry)

    def listed(self, name: SetName) -> set[str]:
        """The ids in a set's manifest."""
        return set(tables.read_manifest(self._manifest_file(name))["id"].to_pylist())

    def update_manifest(self, name: SetName, images: Listing, available: Sequence[str]) -> None:
        """List `images` as they are now. `available` is the whole set's ids, in order.

        Other listed images stay for as long as they are available.
        """
        with self._edited_manifest(name) as rows:
            old = dict(rows)
            for image, source, content, label in zip(*vars(images).values(), strict=True):
                before = old.get(image, {})
                failed = before.get("content_hash") == content and before["unreadable"]
                values = (image, source, content, int(label), failed or not content)
                old[image] = dict(zip(tables.MANIFEST.names, values, strict=True))
            rows.clear()
            rows.update({image: old[image] for image in available if image in old})

    def mark_unreadable(self, name: SetName, ids: Collection[str]) -> None:
        with self._edited_manifest(name) as rows:
            rows.update({i: rows[i] | {"unreadable": True} for i in ids if i in rows})

    def finished(self, inference: Inference, name: SetName) -> set[tuple[str, str]]:
        """The id and content hash of each stored row. Damaged parts are removed."""
        found: set[tuple[str, str]] = set()
        for path in tables.part_files(self._parts_folder(inference, name)):
            # Every column, since damage to any of them loses the part to a reader.
            table = tables.read_table(path)
            if table is None:
                path.unlink(missing_ok=True)
            else:
                found.update(tables.identities(table))
        return found

    def append(
        self,
        inference: Inference,
        name: SetName,
        batches: Sequence[tuple[Listing, Prediction]],
        provenance: Mapping[str, Any],
    ) -> None:
        """Write `batches` as one new part."""
        table = pa.concat_tables(tables.part_table(*batch) for batch in batches)
        file_name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex}.parquet"
        about = {"key": self._key_fields(inference), "set": asdict(name), "provenance": provenance}
        tables.write_table(self._parts_folder(inference, name) / file_name, table, about)

    def _key_fields(self, inference: Inference) -> dict[str, Any]:
        return {
            "weights_hash": self.subject.weights_hash,
            "description": self.subject.description,
            "seed": self.subject.seed,
            **asdict(inference),
        }

    def _manifest_file(self, name: SetName) -> Path:
        return self.layout.manifest(self.subject.dataset, self.view, name)

    def _parts_folder(self, inference: Inference, name: SetName) -> Path:
        return self.layout.parts(self.subject.dataset, self.key(inference), name)

    def _lock(self) -> FileLock:
        return FileLock(self._catalog_file.with_name(".lock"))

    # An edit that changes nothing leaves the file alone, and so the store's fingerprint.

    @contextmanager
    def _edited_catalog(self) -> Iterator[dict[str, Any]]:
        with self._lock():
            empty = {"dataset": self.subject.dataset, "weights": {}, "series": {}}
            before = read_json(self._catalog_file) if self._catalog_file.exists() else empty
            catalog = copy.deepcopy(before)
            yield catalog
            if catalog != before:
                write_json(self._catalog_file, catalog)

    @contextmanager
    def _edited_manifest(self, name: SetName) -> Iterator[dict[str, dict[str, Any]]]:
        path = self._manifest_file(name)
        with self._lock():
            before = tables.read_manifest(path).to_pylist()
            rows = {row["id"]: row for row in before}
            yield rows
            if list(rows.values()) != before:
                table = pa.Table.from_pylist(list(rows.values()), schema=tables.MANIFEST)
                tables.write_table(path, table, {"set": asdict(name)})
