"""From a store's labelled predictions to a fitted score."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bmc.calibration import selection
from bmc.calibration.features import DISTRIBUTION_FEATURES, MASKING_FEATURES
from bmc.calibration.fitted import KINDS, FittedScore, binding, image_digest
from bmc.calibration.formulas import Logistic, Temperature
from bmc.calibration.selection import FITTING_CORRUPTIONS
from bmc.errors import BmcError
from bmc.store import CLEAN, Results, Series, SetName, Store

CLEAN_SHARE = 0.75
"""Of a fit's weight. With less, scores on clean images come out too low."""


def fit_score(
    out: Path,
    kind: str = "fitted",
    *,
    clean_only: bool = False,
    where: Mapping[str, str] | None = None,
) -> FittedScore:
    """Fit on the clean images and their copies under motion blur, snow and JPEG, and no others."""
    if kind not in KINDS:
        raise BmcError(f"kind is one of {', '.join(KINDS)}, not {kind!r}.")
    store, where = Store(out), where or {}
    series = _only_series(store, KINDS[kind], where)
    sets = {CLEAN: selection.labelled_clean(store, series)}
    if not clean_only:
        sets |= _corrupted_copies(store, series, where, set(sets[CLEAN].source_ids))

    prediction = selection.joined([results.prediction for results in sets.values()])
    labels = np.concatenate([results.labels for results in sets.values()])
    is_clean = np.arange(len(labels)) < len(sets[CLEAN].ids)
    weights = np.where(is_clean, CLEAN_SHARE, 1 - CLEAN_SHARE)
    weights /= np.where(is_clean, is_clean.sum(), (~is_clean).sum())
    names = DISTRIBUTION_FEATURES + (MASKING_FEATURES if series.method == "bmc" else ())
    counts: Counter[str] = Counter()
    for name, results in sets.items():
        counts[name.corruption or "clean"] += len(results.ids)
    return FittedScore(
        name=f"{kind}_clean" if clean_only else kind,
        formula=(
            Temperature.fit(prediction, labels, weights)
            if kind == "temperature"
            else Logistic.fit(prediction, labels, weights, names)
        ),
        valid_for=binding(series.method, series.settings, series.description),
        fitted_on={"dataset": series.dataset, "model": series.model, "images": dict(counts)},
        images=frozenset(map(image_digest, sets[CLEAN].content_hashes)),
    )


def _only_series(store: Store, method: str, where: Mapping[str, str]) -> Series:
    # Series that differ in α alone share their key, and α plays no part in a fit.
    chosen = selection.chosen_series(store, where)
    found = list({(one.dataset, one.keys): one for one in chosen if one.method == method}.values())
    if not found:
        raise BmcError(f"No {method} predictions to fit on. Repeat bmc-run with method={method}.")
    if len(found) > 1:
        choices = "".join(f"\n  --where {pairs}" for pairs in selection.varying_traits(found))
        raise BmcError(f"The store holds several {method} runs. Choose one:{choices}")
    return found[0]


def _corrupted_copies(
    store: Store, series: Series, where: Mapping[str, str], sources: set[str]
) -> dict[SetName, Results]:
    copies = {
        name: selection.of_sources(store.read(series, name), sources)
        for name in selection.shifted_sets(store, series, where)
        if name.corruption in FITTING_CORRUPTIONS
    }
    copies = {name: results for name, results in copies.items() if len(results.ids)}
    if not copies:
        raise BmcError(
            f"The store has no {series.method} predictions under the corruptions kept for fitting. "
            f"Repeat bmc-run with 'dataset.shift.corruptions=[{','.join(FITTING_CORRUPTIONS)}]', "
            "or pass --clean-only."
        )
    return copies
