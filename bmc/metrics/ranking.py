"""How well a score sorts images. Only its order matters, and tied images move together."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.metrics.arrays import Value, counts, flags, numbers, ratio


def auroc(score: ArrayLike, positive: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """The chance that a positive image scores above a negative one; a tie counts half.

    For error detection, pass confidence and correctness.
    """
    score, positive = _checked(score, positive)
    positives, negatives = _Ranked(score, positive, weights), _Ranked(score, ~positive, weights)
    above = positives.at_least(negatives.scores) + positives.above(negatives.scores)
    return ratio(_dot(negatives.weights, above), 2.0 * positives.total * negatives.total)


def fpr95(score: ArrayLike, positive: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """The share of negatives accepted by the highest threshold that accepts 95% of positives.

    For OOD detection the in-distribution images are the positives.
    """
    score, positive = _checked(score, positive)
    positives, negatives = _Ranked(score, positive, weights), _Ranked(score, ~positive, weights)
    # A negative is accepted unless 95% of the positives score above it.
    accepted = 20 * positives.above(negatives.scores) < 19 * positives.total[..., None]
    return ratio(_dot(negatives.weights, accepted), negatives.total * (positives.total > 0))


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The share of images kept, and their error rate, at each distinct confidence from the top."""
    images, errors = _images_and_errors(confidence, correct, None)
    thresholds = np.unique(images.scores)[::-1]
    kept = images.at_least(thresholds)
    return kept / images.total, errors.at_least(thresholds) / kept


def aurc(confidence: ArrayLike, correct: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """Area under the risk-coverage curve: the mean, over images, of the risk at their threshold."""
    images, errors = _images_and_errors(confidence, correct, weights)
    kept = images.at_least(images.scores)
    kept[kept == 0] = 1  # above a resample's first image, where the weights are 0 too
    return ratio(_dot(images.weights, errors.at_least(images.scores) / kept), images.total)


class _Ranked:
    """Some of the images from the highest score down, with running counts in every resample."""

    def __init__(self, score: np.ndarray, members: np.ndarray, weights: np.ndarray | None) -> None:
        chosen = np.flatnonzero(members)
        order = chosen[np.argsort(-score[chosen])]
        self.scores = score[order]
        self.weights = counts(weights, len(score)).take(order, axis=-1)
        # Integers accumulate several times faster than floats, and exactly.
        self._running = np.zeros((*self.weights.shape[:-1], len(order) + 1), dtype=np.int32)
        np.cumsum(self.weights, axis=-1, dtype=np.int32, out=self._running[..., 1:])
        self.total = self._running[..., -1]

    def at_least(self, thresholds: np.ndarray) -> np.ndarray:
        return self._running.take(np.searchsorted(-self.scores, -thresholds, "right"), axis=-1)

    def above(self, thresholds: np.ndarray) -> np.ndarray:
        return self._running.take(np.searchsorted(-self.scores, -thresholds, "left"), axis=-1)


def _checked(score: ArrayLike, positive: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    score = numbers(score, "the score")
    return score, flags(positive, "the outcome", len(score)).astype(bool)


def _images_and_errors(
    confidence: ArrayLike, correct: ArrayLike, weights: np.ndarray | None
) -> tuple[_Ranked, _Ranked]:
    score, correct = _checked(confidence, correct)
    return _Ranked(score, np.ones_like(correct), weights), _Ranked(score, ~correct, weights)


def _dot(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("...n,...n->...", weights, values, dtype=np.float64)
