"""Reading the store: parts joined with manifests, and the scores derived from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bmc.prediction import Prediction, ensemble
from bmc.scores import paper_score
from bmc.store import parquet
from bmc.store.layout import Layout, digest, read_json
from bmc.store.records import Results, Series, SetName

Measure = Callable[[Prediction, np.ndarray], Mapping[str, np.ndarray]]

_COLUMNS = ["predicted", "votes", "passes", "mu", "sigma", "log_probs"]


def nothing(prediction: Prediction, labels: np.ndarray) -> dict[str, np.ndarray]:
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
        positions: bool = False,
        measure: Measure | None = None,
    ) -> Results:
        """One set's results.

        Args:
            series: One of `series()`.
            set_name: One of `sets(series)`.
            positions: Whether to read the probability under each mask too.
            measure: Takes some images' prediction and labels, and returns named arrays with one
                entry an image. They become `Results.measured`, and the distributions are dropped
                part by part, so memory does not grow with images times classes. It is not called
                for a set without results.
        """
        manifest = parquet.read_manifest(
            self.layout.manifest(series.dataset, series.view, set_name)
        )
        images = {name: manifest[name].to_numpy() for name in manifest.column_names}
        labels = images["label"].astype(np.int64)
        found, predictions, measured = [], [], []
        for places, prediction in self._pieces(series, set_name, manifest, positions):
            if measure is not None:
                measured.append(measure(prediction, labels[places]))
                prediction = replace(prediction, log_probs=np.empty((len(places), 0), np.float32))
            found.append(places)
            predictions.append(vars(prediction))
        if not found:
            found, predictions = (
                [np.arange(0)],
                [vars(_prediction(parquet.PART.empty_table(), None))],
            )
        places = np.concatenate(found)
        order, done = np.argsort(places), np.isin(np.arange(len(manifest)), places)

        asked = series.asked.get(set_name, 0)
        unreadable = images["unreadable"] & ~done & (np.arange(len(manifest)) < asked)
        listed = min(asked, len(manifest)) if len(manifest) else asked
        return Results(
            ids=images["id"][done],
            source_ids=images["source_id"][done],
            content_hashes=images["content_hash"][done],
            labels=labels[done],
            prediction=Prediction(**_joined(predictions, order)),
            intended=max(listed, int((done | unreadable).sum())),
            unreadable=images["id"][unreadable].tolist(),
            measured=_joined(measured, order) if measured else {},
        )

    def _pieces(
        self, series: Series, set_name: SetName, manifest: pa.Table, positions: bool
    ) -> Iterator[tuple[np.ndarray, Prediction]]:
        """Places in the manifest with their predictions, a part at a time."""
        own, *others = (
            parquet.PartIndex(self.layout.parts(series.dataset, key, set_name), manifest)
            for key in series.keys
        )
        columns = [*_COLUMNS, "position_probs"] if positions else _COLUMNS
        alpha = series.settings.get("alpha")
        for places, rows in own.pieces(np.arange(len(manifest)), columns):
            if not others:
                yield places, _prediction(rows, alpha)
                continue
            for shared, dropout in others[0].pieces(places, _COLUMNS):
                masking = _prediction(rows.take(np.searchsorted(places, shared)), alpha)
                yield shared, ensemble(masking, _prediction(dropout, None))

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
    fields = dict(entry)
    fields.update(experiments=tuple(entry["experiments"]), keys=tuple(entry["keys"]))
    asked = {SetName(*name): count for *name, count in fields.pop("sets")}
    return Series(dataset=dataset, asked=asked, **fields)


def _stamp(path: Path, root: Path) -> tuple[str, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:  # a run has just removed a damaged part
        return None
    return path.relative_to(root).as_posix(), status.st_size, status.st_mtime_ns


def _joined(pieces: Sequence[Mapping[str, Any]], order: np.ndarray) -> dict[str, Any]:
    """Each named array of the pieces as one, in `order`; None if any piece lacks it."""
    columns = {name: [piece[name] for piece in pieces] for name in pieces[0]}
    return {
        name: None if any(part is None for part in parts) else np.concatenate(parts)[order]
        for name, parts in columns.items()
    }


def _prediction(rows: pa.Table, alpha: float | None) -> Prediction:
    """Scored by Eq. 2 if there is an α, and otherwise by the predicted class's probability."""
    mu, sigma = rows["mu"].to_numpy(), rows["sigma"].to_numpy()
    has_positions = "position_probs" in rows.column_names and not rows["position_probs"].null_count
    return Prediction(
        label=rows["predicted"].to_numpy().astype(np.int64),
        confidence=mu.astype(np.float64) if alpha is None else paper_score(mu, sigma, alpha),
        log_probs=parquet.to_matrix(rows["log_probs"]),
        mu=mu,
        sigma=sigma,
        votes=rows["votes"].to_numpy(),
        passes=rows["passes"].to_numpy(),
        position_probs=parquet.to_matrix(rows["position_probs"]) if has_positions else None,
    )
