"""From a store's clean labelled predictions to a score file with rules."""

from typing import NamedTuple

import numpy as np

from bmc.calibration import selection
from bmc.decisions import Goals, Rules, Sample
from bmc.decisions.strangeness import OUTPUTS, Strangeness
from bmc.errors import BmcError
from bmc.prediction import Prediction
from bmc.scores import Score
from bmc.scores.registry import is_built_in
from bmc.scores.score_files import FittedScore, binding, image_digest
from bmc.store import CLEAN, Series, Store


class RuleFit(NamedTuple):
    file: FittedScore
    rules: Rules
    sample: Sample
    repeats: int
    """Images that are copies of another, and so no further evidence."""


def require_recordable(score: Score) -> None:
    """A score file names no code, so that opening one never runs any."""
    if not (score.file or is_built_in(score)):
        raise BmcError(f"Rules need a built-in score or a file from bmc-fit, unlike {score.name}.")


def fit_rules(store: Store, series: Series, score: Score, goals: Goals) -> RuleFit:
    """Fit on the series' clean labelled images. Their distributions are never all in memory.

    Args:
        store: Holds the predictions.
        series: One of its series, which can feed `score`.
        score: Built in, or from a file. Images that its formula was fitted on are left out.
        goals: What the rules are to guarantee.
    """
    require_recordable(score)
    valid_for = binding(series.method, series.settings, series.description)
    if score.file and (differences := score.file.differences(valid_for)):
        raise score.file.mismatch(differences)
    labelled = selection.labelled_clean(store, series)
    fitted = score.file if score.file and score.file.formula else None
    if fitted:
        labelled = labelled.take(~fitted.has_seen(labelled.content_hashes))
    goals.require_images(len(labelled.ids))
    digests = list(map(image_digest, labelled.content_hashes))
    # By a hash of the content, so the order has nothing to do with classes, names or dates.
    ids = labelled.ids[np.argsort(digests, kind="stable")]
    sample = _sample(store, series, score, ids.tolist())
    rules = Rules.fit(goals, sample)
    file = FittedScore(
        name=score.name,
        formula=fitted.formula if fitted else None,
        valid_for=valid_for,
        fitted_on={"dataset": series.dataset, "model": series.model, "images": {"clean": len(ids)}},
        images=frozenset(digests).union(fitted.images if fitted else ()),
        rules=rules.as_json(),
    )
    return RuleFit(file, rules, sample, len(digests) - len(set(digests)))


def _sample(store: Store, series: Series, score: Score, ids: list[str]) -> Sample:
    count, outputs = Sample.references(len(ids)), [*score.needs, *OUTPUTS]
    chosen, parts = set(ids[:count]), []
    for rows in store.pieces(series, CLEAN, outputs):
        parts.append(rows.take(np.array([one in chosen for one in rows.ids])))
    found = np.concatenate([part.ids for part in parts])
    # In the ids' order, so that the file does not depend on how the store is divided.
    references = Prediction.joined([part.prediction for part in parts]).take(np.argsort(found))
    measure = Strangeness.fit(references)

    def numbers(prediction: Prediction, truth: np.ndarray) -> dict[str, np.ndarray]:
        return Sample.numbers(measure, prediction, score(prediction), truth.clip(0))

    results = store.read(series, CLEAN, outputs, numbers)
    places = {name: row for row, name in enumerate(results.ids)}
    measured = results.take(np.array([places[name] for name in ids])).measured
    return Sample(measure, np.arange(len(ids)) < count, **measured)
