"""Adding to the store. Parts need no lock; the catalog and manifests change under one."""

import copy
import json
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, astuple
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from bmc.prediction import Prediction, kept_for
from bmc.scores import MethodCard
from bmc.store import manifests, parquet
from bmc.store.layout import FORMAT, Layout, digest, read_json, write_json
from bmc.store.reading import as_series
from bmc.store.records import CLEAN, Inference, Listing, Series, SetName, Subject


class StoreWriter:
    """Writes one model's results on one dataset. Any number of processes may share a store."""

    def __init__(self, out: Path, subject: Subject) -> None:
        self.layout = Layout(out)
        self.subject = subject
        self.view = digest([subject.seed, subject.view])
        self._model = {
            "model": subject.model,
            "weights_hash": subject.weights_hash,
            "description": subject.description,
            "seed": subject.seed,
        }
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
        card: MethodCard,
        score_settings: Mapping[str, Any] | None = None,
        experiment: str | None = None,
        scores: Collection[str] = (),
    ) -> Series:
        """Record a series and how many images of each set it is to cover.

        Args:
            inferences: One method's, or BMC's and MC dropout's for the ensemble.
            asked: The number of images, by set.
            card: What readers need to know of the method.
            score_settings: Those of its own score, which change no stored number.
            experiment: The preset that asked for it.
            scores: The names of further scores for the report.
        """
        subject = self.subject
        settings = {name: value for one in inferences for name, value in one.settings.items()}
        # The algorithm's version is left out, so that a newer one takes over the series.
        identity = self._model | {
            "method": card.kinds[0],
            "settings": {**settings, **(score_settings or {})},
            "precision": inferences[0].precision,
        }
        keys = tuple(self.key(inference) for inference in inferences)
        with self._edited_catalog() as catalog:
            # A digest of the source, since a store is published and a path may be private.
            source = digest([subject.model, subject.weights_source])
            catalog["weights"][source] = subject.weights_hash
            catalog.setdefault("classes", {})[self.view] = digest(subject.classes)
            entry = catalog["series"].setdefault(
                digest(identity), identity | {"experiments": [], "sets": []}
            )
            counts = {SetName(*name): count for *name, count in entry["sets"]}
            counts |= {name: max(count, counts.get(name, 0)) for name, count in asked.items()}
            entry["sets"] = [[*astuple(name), counts[name]] for name in sorted(counts)]
            if experiment:
                entry["experiments"] = sorted({*entry["experiments"], experiment})
            if scores:
                entry["scores"] = list(dict.fromkeys([*entry.get("scores", []), *scores]))
            entry["keys"] = list(keys)
            entry["card"] = json.loads(json.dumps(asdict(card)))  # as it will be read back
            entry.setdefault("weights_name", Path(subject.weights_source).name)
            # Corrected class names also apply to the model's methods that are not run again.
            for other in catalog["series"].values():
                if self._is_our_model(other):
                    other["view"] = self.view
        return as_series(subject.dataset, entry)

    def update_manifest(
        self, name: SetName, images: Listing, source_hashes: Mapping[str, str] | None = None
    ) -> None:
        """List `images` as they are now. What earlier runs listed stays, behind them.

        `source_hashes` gives the content of the images that these are copies of, by source id.
        """
        with self._edited_manifest(self.view, name) as rows:
            manifests.put_first(rows, images, source_hashes or {})

    def follow_sources(self, lookup_for: Callable[[SetName], manifests.Lookup | None]) -> None:
        """Carry changed, removed and relabelled images into every set, seed and model's manifest.

        `lookup_for` gives the source images of a set, or None where they are unknown.
        """
        catalog = self._catalog()
        stored = {
            (entry["view"], SetName(*name)): self._has_our_classes(entry, catalog)
            for entry in catalog["series"].values()
            for *name, _ in entry["sets"]
        }
        for entry in filter(self._is_our_model, catalog["series"].values()):
            if entry["view"] != self.view:  # its class names have changed, so `declare` moves it
                for name in (SetName(*name) for *name, _ in entry["sets"]):
                    earlier = manifests.read_rows(self._manifest_file(entry["view"], name))
                    with self._edited_manifest(self.view, name) as rows:
                        manifests.inherit(rows, earlier, labels=name.origin == "released")
                    stored[self.view, name] = True
        clean = cache(lambda view: manifests.read_rows(self._manifest_file(view, CLEAN)))
        # The clean sets last, since the others are compared with what those said before.
        for view, name in sorted(stored, key=lambda one: one[1] == CLEAN):
            if lookup := lookup_for(name):
                for row in manifests.read_rows(self._manifest_file(view, name)).values():
                    lookup(row["source_id"])  # hashed now, so that no other job waits for it
                before = clean(view)
                with self._edited_manifest(view, name) as rows:
                    manifests.follow(rows, lookup, before, labels=stored[view, name])

    def mark_unreadable(self, name: SetName, ids: Collection[str], by_pixels: bool) -> None:
        """With `by_pixels`, rows that were made from a laxer reading of the file stop counting."""
        marks = {"unreadable": True, "refused": by_pixels}
        with self._edited_manifest(self.view, name) as rows:
            rows.update({i: rows[i] | marks for i in ids if i in rows})

    def finished(
        self,
        inference: Inference,
        name: SetName,
        by_pixels: bool = False,
        needs: Collection[str] = (),
    ) -> set[tuple[str, str]]:
        """The id and content hash of each stored row of this kind that has the outputs `needs`.

        Damaged parts are removed.
        """
        found: set[tuple[str, str]] = set()
        for path in parquet.part_files(self._parts_folder(inference, name)):
            # Every column, since damage to any of them loses the part to a reader.
            table = parquet.read_part(path)
            if table is None:
                path.unlink(missing_ok=True)
            elif kept_for(needs) <= parquet.outputs_in(table):
                kinds = zip(parquet.identities(table), table["by_pixels"].to_pylist(), strict=True)
                found.update(identity for identity, kind in kinds if bool(kind) == by_pixels)
        return found

    def append(
        self,
        inference: Inference,
        name: SetName,
        batches: Sequence[tuple[Listing, Prediction]],
        provenance: Mapping[str, Any],
        by_pixels: bool = False,
        seconds: Sequence[float | None] = (),
    ) -> None:
        """Write `batches` as one new part.

        `by_pixels`: their draws followed pixels, not ids. `seconds` has each batch's time an image.
        """
        times = seconds or [None] * len(batches)
        table = pa.concat_tables(
            parquet.part_table(images, prediction, by_pixels, each, provenance.get("device"))
            for (images, prediction), each in zip(batches, times, strict=True)
        )
        file_name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex}.parquet"
        about = {"key": self._key_fields(inference), "set": asdict(name), "provenance": provenance}
        parquet.write_table(self._parts_folder(inference, name) / file_name, table, about)

    def _is_our_model(self, entry: Mapping[str, Any]) -> bool:
        return digest({name: entry[name] for name in self._model}) == digest(self._model)

    def _has_our_classes(self, entry: Mapping[str, Any], catalog: Mapping[str, Any]) -> bool:
        """Whether a label means the same class in that series as in this run."""
        differs_in_seed_alone = entry["view"] == digest([entry["seed"], self.subject.view])
        classes = catalog.get("classes", {}).get(entry["view"])
        return differs_in_seed_alone or classes == digest(self.subject.classes)

    def _key_fields(self, inference: Inference) -> dict[str, Any]:
        return {
            "weights_hash": self.subject.weights_hash,
            "description": self.subject.description,
            "seed": self.subject.seed,
            **asdict(inference),
        }

    def _manifest_file(self, view: str, name: SetName) -> Path:
        return self.layout.manifest(self.subject.dataset, view, name)

    def _parts_folder(self, inference: Inference, name: SetName) -> Path:
        return self.layout.parts(self.subject.dataset, self.key(inference), name)

    def _lock(self) -> FileLock:
        return FileLock(self._catalog_file.with_name(".lock"))

    def _catalog(self) -> dict[str, Any]:
        empty = {"dataset": self.subject.dataset, "weights": {}, "series": {}}
        return read_json(self._catalog_file) if self._catalog_file.exists() else empty

    @contextmanager
    def _edited_catalog(self) -> Iterator[dict[str, Any]]:
        """An edit that changes nothing leaves the file alone, and so the store's fingerprint."""
        with self._lock():
            before = self._catalog()
            catalog = copy.deepcopy(before)
            yield catalog
            if catalog != before:
                write_json(self._catalog_file, catalog)

    def _edited_manifest(
        self, view: str, name: SetName
    ) -> AbstractContextManager[manifests.Entries]:
        return manifests.edited(self._manifest_file(view, name), name, self._lock())
