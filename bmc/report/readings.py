"""One series under one score: the numbers of each image, with any fit kept from its own images."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bmc import metrics
from bmc.errors import BmcError
from bmc.scores import Score
from bmc.store import CLEAN, Rows, Series, Store

FOLDS = 5
MOST_FITTING_IMAGES = 10_000
MOST_FITTING_VALUES = 2**23
"""Of the fitting images' distributions and features together, which are held in memory."""


def originals(rows: Rows, clean_hashes: Mapping[str, str]) -> np.ndarray:
    """[N] the content of each image's source, which its corrupted copies and duplicates share."""
    known = zip(rows.source_ids, rows.source_hashes, rows.content_hashes, strict=True)
    return np.array([clean_hashes.get(source) or copied or own for source, copied, own in known])


def fitting_images(store: Store, series: Series, needs: tuple[str, ...]) -> Rows | None:
    """The clean images that have these outputs; of too many, a sample chosen by content alone."""
    kept: Rows | None = None
    for rows in store.pieces(series, CLEAN, needs):
        if rows.prediction.has(*needs):
            kept = rows if kept is None else Rows.joined([kept, rows])
            width = sum(values[0].size for values in kept.prediction.arrays().values())
            most = max(FOLDS, min(MOST_FITTING_IMAGES, MOST_FITTING_VALUES // width))
            mixed = np.array(list(map(_mixed, kept.content_hashes)))
            order = np.lexsort([kept.ids.astype(str), mixed])
            kept = kept.take(order[:most])
    return kept


@dataclass
class Reading:
    """A score, ready for any of a series' images."""

    score: Score
    fits: list[Score] = field(default_factory=list)
    """For a score with a fit: one for each fold, fitted on the other folds' clean images."""
    folds: dict[str, int] = field(default_factory=dict)
    """By content."""
    note: str = ""
    """What it was fitted on."""

    @classmethod
    def cross_fitted(cls, score: Score, sample: Rows) -> "Reading":
        """Every image is scored, but never by a fit that saw it or a copy of it."""
        contents = list(dict.fromkeys(sample.content_hashes))
        if len(contents) < 2:
            raise BmcError(f"{score.name} needs at least two clean images, to fit on the other.")
        count = min(FOLDS, len(contents))
        folds = {content: place % count for place, content in enumerate(contents)}
        fold = np.array([folds[content] for content in sample.content_hashes])
        others = (sample.take(fold != number) for number in range(count))
        fits = [score.fitted_on(rows.prediction, rows.truth) for rows in others]
        errors = int(((sample.truth >= 0) & (sample.truth != sample.prediction.label)).sum())
        note = (
            f"{score.title} is cross-fitted in {count} folds of {len(fold):,} clean images "
            f"({errors:,} misclassified): no image, or copy of one, meets a fit that saw it."
        )
        return cls(score, fits, folds, note)

    @property
    def needs_originals(self) -> bool:
        return bool(self.fits or self.score.file)

    def numbers(self, rows: Rows, contents: np.ndarray) -> dict[str, np.ndarray]:
        """Each [N], and NaN for an image that it cannot or must not score.

        Those of the distribution are given only if the score has one of its own. `contents` are
        the images' `originals`.
        """
        names = ["confidence", *DISTRIBUTION_NUMBERS] if self.score.distribution else ["confidence"]
        found = {name: np.full(len(rows.ids), np.nan) for name in names}
        for score, chosen in self._shares(rows, contents):
            if not chosen.any():
                continue
            prediction = rows.prediction if chosen.all() else rows.prediction.take(chosen)
            found["confidence"][chosen] = score(prediction)
            if score.distribution:
                own = distribution_numbers(score.log_probs(prediction), rows.truth[chosen])
                for name, values in own.items():
                    found[name][chosen] = values
        return found

    def _shares(self, rows: Rows, contents: np.ndarray) -> list[tuple[Score, np.ndarray]]:
        """Which callable score takes which of the images."""
        if not rows.prediction.has(*self.score.needs):
            return []
        if self.score.file:
            return [(self.score, ~self.score.file.has_seen(contents))]
        if not self.fits:
            return [(self.score, np.ones(len(rows.ids), dtype=bool))]
        # Images that no fit saw are spread over the folds too, so that all meet fits of one size.
        fold = np.array([self.folds.get(one, _mixed(one) % len(self.fits)) for one in contents])
        return [(fit, fold == number) for number, fit in enumerate(self.fits)]


DISTRIBUTION_NUMBERS = ("brier", "nll", "entropy")


def distribution_numbers(log_probs: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Each [N]. Brier score and NLL are NaN without a true class."""
    brier, nll = np.full((2, len(truth)), np.nan)
    known = truth >= 0
    labelled = log_probs if known.all() else log_probs[known]
    brier[known] = metrics.brier(labelled, truth[known])
    nll[known] = metrics.nll(labelled, truth[known])
    return {"brier": brier, "nll": nll, "entropy": metrics.entropy(log_probs)}


def _mixed(content: str) -> int:
    return zlib.crc32(content.encode())
