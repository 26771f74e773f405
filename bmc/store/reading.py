"""Reading the store: parts joined with manifests, and the scores derived from them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bmc.prediction import Prediction, kept_for
from bmc.scores import MethodCard
from bmc.scores.masking import with_dropout
from bmc.store import parquet
from bmc.store.layout import Layout, digest, read_json
from bmc.store.migration import with_card
from bmc.store.records import Results, Rows, Series, SetName

Measure = Callable[[Prediction, np.ndarray], Mapping[str, np.ndarray]]

_COLUMNS = ["predicted", "votes", "passes", "mu", "sigma", "log_probs", "seconds", "device"]


def nothing(prediction: Prediction, truth: np.ndarray) -> dict[str, np.ndarray]:
    """The `Measure` for a reader that has no use for the distributions."""
    return {}


class Store:
    """The predictions under `out/predictions`. Safe to read while runs add to it."""

    def __init__(self, out: Path) -> None:
        self.layout = Layout(out)

    def series(self) -> list[Series]:
        """Every series, except those of weights that have since been replaced."""
        return [series for path in self.layout.catalogs() for series in current_series(path)]

    def sets(self, series: Series) -> list[SetName]:
        """The sets that runs meant to cover, whether or not they got to them."""
        return sorted(series.asked)

    def read(
        self,
        series: Series,
        set_name: SetName,
        outputs: Collection[str] | None = None,
        measure: Measure | None = None,
    ) -> Results:
        """One set's results.

        Args:
            series: One of `series()`.
            set_name: One of `sets(series)`.
            outputs: The further outputs to read, such as `features`. By default, all. One that
                some of the images lack is left out.
            measure: Takes some images' prediction and true classes, and returns named arrays with
                one entry an image. They become `Results.measured`, and the distributions are
                dropped part by part, so memory does not grow with images times classes. It is not
                called for a set without results.
        """
        if measure is None:
            return self.reduced(series, set_name, outputs)
        return self.reduced(series, set_name, outputs, lambda p: measure(p.prediction, p.truth))

    def reduced(
        self,
        series: Series,
        set_name: SetName,
        outputs: Collection[str] | None,
        measure: Callable[[Rows], Mapping[str, np.ndarray]] | None = None,
    ) -> Results:
        """`read`, for a `measure` that needs to know which images it is given."""
        manifest = self._manifest(series, set_name)
        found, pieces, measured = [], [], []
        for places, rows in self._pieces(series, set_name, manifest, outputs):
            if measure is not None:
                measured.append(measure(rows))
                rows = replace(rows, prediction=rows.prediction.without_distributions())
            found.append(places)
            pieces.append(rows)
        if not found:
            nowhere = np.arange(0)
            found, pieces = [nowhere], [_rows(manifest, nowhere, parquet.PART.empty_table())]
        places = np.concatenate(found)
        done = np.isin(np.arange(len(manifest)), places)

        asked = series.asked.get(set_name, 0)
        unreadable = manifest["unreadable"].to_numpy() & ~done & (np.arange(len(manifest)) < asked)
        listed = min(asked, len(manifest)) if len(manifest) else asked
        names = measured[0] if measured else ()
        return Results(
            **vars(Rows.joined(pieces)),
            intended=max(listed, int((done | unreadable).sum())),
            unreadable=manifest["id"].filter(unreadable).to_pylist(),
            measured={name: np.concatenate([one[name] for one in measured]) for name in names},
        ).take(np.argsort(places))

    def pieces(
        self, series: Series, set_name: SetName, outputs: Collection[str] | None = None
    ) -> Iterator[Rows]:
        """The same images as `read` gives, a part at a time and in no set order."""
        manifest = self._manifest(series, set_name)
        return (rows for _, rows in self._pieces(series, set_name, manifest, outputs))

    def content_hashes(self, series: Series, set_name: SetName) -> dict[str, str]:
        """Of every image that the set lists, run or not, by source id."""
        manifest = self._manifest(series, set_name)
        columns = (manifest[name].to_pylist() for name in ("source_id", "content_hash"))
        return dict(zip(*columns, strict=True))

    def _manifest(self, series: Series, set_name: SetName) -> pa.Table:
        return parquet.read_manifest(self.layout.manifest(series.dataset, series.view, set_name))

    def _pieces(
        self, series: Series, set_name: SetName, manifest: pa.Table, outputs: Collection[str] | None
    ) -> Iterator[tuple[np.ndarray, Rows]]:
        """Places in the manifest with their scored rows, a part at a time."""
        own, *others = (
            parquet.PartIndex(self.layout.parts(series.dataset, key, set_name), manifest)
            for key in series.keys
        )
        score = series.score
        wanted = None if outputs is None else kept_for([*outputs, *score.needs])
        for places, table in own.pieces(np.arange(len(manifest)), _COLUMNS, wanted):
            pieces = [(places, _rows(manifest, places, table))]
            if others:
                pieces = list(_with_dropout(*pieces[0], others[0], manifest))
            for shared, rows in pieces:
                if rows.prediction.has(*score.needs):  # or it counts as not yet run
                    scored = replace(rows.prediction, confidence=score(rows.prediction))
                    yield shared, replace(rows, prediction=scored)

    def fingerprint(self) -> str:
        """Changes whenever anything readable does, and stays as it is after an idle rerun."""
        root = self.layout.root
        files = [*self.layout.catalogs(), *sorted(root.glob("*/*/*/[!.]*.parquet"))]
        return digest([_stamp(path, root) for path in files])


def current_series(catalog_file: Path) -> list[Series]:
    catalog = read_json(catalog_file)
    current_weights = set(catalog["weights"].values())
    entries = catalog["series"].values()
    return [
        as_series(catalog["dataset"], entry)
        for entry in entries
        if entry["weights_hash"] in current_weights
    ]


def as_series(dataset: str, entry: dict[str, Any]) -> Series:
    fields = with_card(entry)
    card: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in fields["card"].items()
    }
    fields.update(card=MethodCard(**card), scores=tuple(entry.get("scores", ())))
    fields.update(experiments=tuple(entry["experiments"]), keys=tuple(entry["keys"]))
    asked = {SetName(*name): count for *name, count in fields.pop("sets")}
    return Series(dataset=dataset, asked=asked, **fields)


def _stamp(path: Path, root: Path) -> tuple[str, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:  # a run has just removed a damaged part
        return None
    return path.relative_to(root).as_posix(), status.st_size, status.st_mtime_ns


def _rows(manifest: pa.Table, places: np.ndarray, table: pa.Table) -> Rows:
    """Not yet scored."""
    images = manifest.take(places)
    prediction = Prediction(
        label=table["predicted"].to_numpy().astype(np.int64),
        confidence=np.full(len(table), np.nan),
        log_probs=parquet.to_matrix(table["log_probs"]),
        outputs=parquet.further_outputs(table),
        **{name: table[name].to_numpy() for name in ("mu", "sigma", "votes", "passes")},
    )
    return Rows(
        ids=images["id"].to_numpy(),
        source_ids=images["source_id"].to_numpy(),
        content_hashes=images["content_hash"].to_numpy(),
        source_hashes=images["source_hash"].to_numpy(),
        truth=images["label"].to_numpy().astype(np.int64),
        seconds=table["seconds"].to_numpy(),
        devices=table["device"].to_numpy(),
        prediction=prediction,
    )


def _with_dropout(
    places: np.ndarray, masking: Rows, dropout: parquet.PartIndex, manifest: pa.Table
) -> Iterator[tuple[np.ndarray, Rows]]:
    """The ensemble's rows: the images that both halves have, at the cost of both."""
    for shared, table in dropout.pieces(places, _COLUMNS):
        first, second = (
            masking.take(np.searchsorted(places, shared)),
            _rows(manifest, shared, table),
        )
        prediction = with_dropout(first.prediction, second.prediction)
        yield shared, replace(first, prediction=prediction, seconds=first.seconds + second.seconds)
