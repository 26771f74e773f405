"""Reading the store: parts joined with manifests, and the scores derived from them."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bmc.prediction import Prediction, ensemble
from bmc.scores import paper_score
from bmc.store import tables
from bmc.store.layout import Layout, digest, read_json
from bmc.store.records import Results, Series, SetName

_COLUMNS = ["id", "content_hash", "predicted", "votes", "passes", "mu", "sigma", "log_probs"]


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

    def read(self, series: Series, set_name: SetName, positions: bool = False) -> Results:
        """One set's results; `positions` also reads the probability under each mask."""
        manifest = tables.read_manifest(self.layout.manifest(series.dataset, series.view, set_name))
        columns = [*_COLUMNS, "position_probs"] if positions else _COLUMNS
        parts = [
            tables.read_parts(self.layout.parts(series.dataset, key, set_name), columns)
            for key in series.keys
        ]
        rows = np.stack([tables.matching_rows(manifest, table) for table in parts])  # [key, image]
        done = (rows >= 0).all(axis=0)
        asked = series.asked.get(set_name, 0)
        intended = done | (np.arange(len(manifest)) < asked)

        prediction = _prediction(parts[0].take(rows[0, done]), series.settings.get("alpha"))
        if series.method == "ensemble":
            prediction = ensemble(prediction, _prediction(parts[1].take(rows[1, done]), None))
        images = {name: manifest[name].to_numpy() for name in manifest.column_names}
        return Results(
            ids=images["id"][done],
            source_ids=images["source_id"][done],
            content_hashes=images["content_hash"][done],
            labels=images["label"][done].astype(np.int64),
            prediction=prediction,
            intended=int(intended.sum()) if len(manifest) else asked,
            unreadable=images["id"][images["unreadable"] & intended & ~done].tolist(),
        )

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


def _prediction(rows: pa.Table, alpha: float | None) -> Prediction:
    """Scored by Eq. 2 if there is an α, and otherwise by the predicted class's probability."""
    mu, sigma = rows["mu"].to_numpy(), rows["sigma"].to_numpy()
    has_positions = "position_probs" in rows.column_names and not rows["position_probs"].null_count
    return Prediction(
        label=rows["predicted"].to_numpy().astype(np.int64),
        confidence=mu.astype(np.float64) if alpha is None else paper_score(mu, sigma, alpha),
        log_probs=tables.to_matrix(rows["log_probs"]),
        mu=mu,
        sigma=sigma,
        votes=rows["votes"].to_numpy(),
        passes=rows["passes"].to_numpy(),
        position_probs=tables.to_matrix(rows["position_probs"]) if has_positions else None,
    )
