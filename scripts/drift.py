"""How far lower precisions, budgets and tolerances move BMC's results, from stored predictions.

    python scripts/drift.py results/drift results/paper --dataset imagenet

The reference is the full grid, in float32 if a store has that. Every other BMC series of the same
weights, seed and mask is compared with it on the images that the two share.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bmc import metrics
from bmc.calibration import selection
from bmc.cli.exits import plain_errors
from bmc.cli.fit import condition
from bmc.errors import BmcError
from bmc.store import CLEAN, Series, Store
from bmc.store.reading import nothing

VARIED = ("precision", "budget", "tolerance")


def outcomes(store: Store, series: Series, where: dict[str, str]) -> pd.DataFrame:
    """A row for each labelled image, indexed by its content."""
    tables = []
    for name in [CLEAN, *selection.shifted_sets(store, series, where)]:
        results = store.read(series, name, measure=nothing)
        columns = {c: getattr(results.prediction, c) for c in ("label", "confidence", "passes")}
        columns["correct"] = results.prediction.label == results.truth
        tables.append(pd.DataFrame(columns, results.content_hashes)[results.truth >= 0])
    return pd.concat(tables)


def drift(found: pd.DataFrame, reference: pd.DataFrame) -> dict[str, float]:
    found, reference = found.align(reference, join="inner", axis=0)
    change = (found.confidence - reference.confidence).abs()
    eces = [metrics.ece(t.confidence.to_numpy(), t.correct.to_numpy()) for t in (found, reference)]
    return {
        "images": len(found),
        "positions": found.passes.mean(),
        "mean_change": change.mean(),
        "p99_change": np.percentile(change, 99),
        "same_class": (found.label == reference.label).mean(),
        "ece": eces[0],
        "reference_ece": eces[1],
    }


def compare(stores: list[Path], dataset: str, where: dict[str, str] | None = None) -> pd.DataFrame:
    found = [
        (selection.traits(series), outcomes(store, series, where or {}))
        for store in map(Store, stores)
        for series in selection.chosen_series(store, {"dataset": dataset})
        if series.method == "bmc"
    ]
    full = [one for one in found if one[0]["budget"] == one[0]["tolerance"] == "none"]
    if not full:
        raise BmcError(f"No store has a full-grid BMC run of {dataset} to compare with.")
    exact, reference = min(full, key=lambda one: one[0]["precision"] != "fp32")
    rows = [
        {name: traits[name] for name in VARIED} | drift(table, reference)
        for traits, table in found
        if table is not reference
        and all(traits[name] == exact[name] for name in exact.keys() - VARIED)
    ]
    return pd.DataFrame(rows).assign(reference=exact["precision"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stores", type=Path, nargs="+", help="folders given to bmc-run as out=")
    parser.add_argument("--dataset", default="imagenet")
    parser.add_argument("--where", type=condition, metavar="origin=NAME", help="which corruptions")
    parser.add_argument("--out", type=Path, help="a CSV file")
    options = parser.parse_args()
    with plain_errors():
        table = compare(options.stores, options.dataset, dict(filter(None, [options.where])))
    print(table.to_string(index=False, float_format="{:.4g}".format))
    if options.out:
        table.to_csv(options.out, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
