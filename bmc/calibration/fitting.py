"""From a store's labelled predictions to a fitted score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bmc.calibration import selection
from bmc.calibration.selection import FITTING_CORRUPTIONS
from bmc.errors import BmcError
from bmc.prediction import Prediction
from bmc.scores import Score
from bmc.scores.cards import require_fed
from bmc.scores.formulas import Logistic, Temperature, require_both_outcomes
from bmc.scores.score_files import KINDS, FittedScore, binding, image_digest
from bmc.scores.statistics import OF_DISTRIBUTION, OF_MASKING, statistics
from bmc.store import CLEAN, Results, Series, SetName, Store
from bmc.store.reading import Measure, nothing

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
    return fit_formula(store, _only_series(store, KINDS[kind], where), kind, clean_only, where)


def fit_formula(
    store: Store, series: Series, kind: str, clean_only: bool, where: Mapping[str, str]
) -> FittedScore:
    """`fit_score`, once the series is known."""
    sets = {CLEAN: selection.labelled_clean(store, series)}
    if not clean_only:
        sets |= _corrupted_copies(store, series, where, set(sets[CLEAN].source_ids))

    correct = np.concatenate([one.prediction.label == one.truth for one in sets.values()])
    require_both_outcomes(correct)
    is_clean = np.arange(len(correct)) < len(sets[CLEAN].ids)
    weights = np.where(is_clean, CLEAN_SHARE, 1 - CLEAN_SHARE)
    weights /= np.where(is_clean, is_clean.sum(), (~is_clean).sum())

    def measured(measure: Measure, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Of the images chosen above. The store is read again, so that no distribution is held."""
        parts = []
        for name, chosen in sets.items():
            results = store.read(series, name, (), measure)
            rows = {image: row for row, image in enumerate(results.ids)}
            parts.append(results.take(np.array([rows[i] for i in chosen.ids])).measured)
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def loss(temperature: Temperature) -> float:
        def measure(prediction: Prediction, truth: np.ndarray) -> dict[str, np.ndarray]:
            return {"nll": temperature.nll(prediction, truth.clip(0))}  # -1 is never chosen

        return weights @ measured(measure, ["nll"])["nll"]

    formula: Logistic | Temperature
    if kind == "temperature":
        formula = Temperature.fit(loss)
    else:
        names = OF_DISTRIBUTION + (OF_MASKING if series.method == "bmc" else ())
        formula = Logistic.fit(measured(lambda one, _: statistics(one), names), correct, weights)
    counts: Counter[str] = Counter()
    for name, results in sets.items():
        counts[name.corruption or "clean"] += len(results.ids)
    return FittedScore(
        name=f"{kind}_clean" if clean_only else kind,
        formula=formula,
        valid_for=binding(series.method, series.settings, series.description),
        fitted_on={"dataset": series.dataset, "model": series.model, "images": dict(counts)},
        images=frozenset(map(image_digest, sets[CLEAN].content_hashes)),
    )


def series_for(store: Store, score: Score, where: Mapping[str, str]) -> Series:
    """The one run that bmc-score would repeat for this score."""
    require_fed([score], [series.card for series in store.series()], ready=True)
    return _only_series(store, (*score.methods, "vanilla")[0], where)


def _only_series(store: Store, method: str, where: Mapping[str, str]) -> Series:
    # Series that differ in α alone share their key, and α plays no part in a fit.
    chosen = selection.chosen_series(store, where)
    found = list({(one.dataset, one.keys): one for one in chosen if one.method == method}.values())
    # A model whose code has since been hashed in full is the same model, better known.
    found = [one for one in found if not any(_knows_more(other, one) for other in found)]
    if not found:
        raise BmcError(f"No {method} predictions to fit on. Repeat bmc-run with method={method}.")
    if len(found) > 1:
        choices = "".join(f"\n  --where {pairs}" for pairs in selection.varying_traits(found))
        raise BmcError(f"The store holds several {method} runs. Choose one:{choices}")
    return found[0]


def _knows_more(one: Series, other: Series) -> bool:
    same = ("dataset", "settings", "seed", "precision")
    is_twin = all(getattr(one, name) == getattr(other, name) for name in same)
    return is_twin and one.description.items() > other.description.items()


def _corrupted_copies(
    store: Store, series: Series, where: Mapping[str, str], sources: set[str]
) -> dict[SetName, Results]:
    copies = {
        name: selection.of_sources(store.read(series, name, (), nothing), sources)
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
