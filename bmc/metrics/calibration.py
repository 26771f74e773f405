"""Means and binned metrics: how well confidence matches accuracy."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.errors import BmcError
from bmc.metrics.arrays import Value, counts, flags, numbers, probabilities, ratio


def mean(values: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    values = numbers(values, "values")
    weights = counts(weights, len(values)).astype(np.float64)
    return ratio(weights @ values, weights.sum(-1))


def accuracy_above(
    confidence: ArrayLike,
    correct: ArrayLike,
    threshold: float,
    *,
    weights: np.ndarray | None = None,
) -> Value:
    """Accuracy of the images whose confidence is at least `threshold`."""
    kept = (probabilities(confidence, "confidence") >= threshold).astype(np.float64)
    weights = counts(weights, len(kept)).astype(np.float64)
    return ratio(weights @ (kept * flags(correct, "correct", len(kept))), weights @ kept)


def bin_index(values: np.ndarray, bins: int, top: float = 1.0) -> np.ndarray:
    """Equal-width bins over [0, top], closed on the right; 0 falls in the first."""
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise BmcError(f"bins must be a whole number of at least 1, not {bins!r}")
    # k/bins is the float nearest to the true edge; linspace's k·(1/bins) is not always.
    return np.searchsorted(np.arange(1, bins) / bins * top, values, side="left")


def ece(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 15, *, weights: np.ndarray | None = None
) -> Value:
    """Expected calibration error: each bin's |accuracy − confidence|, weighted by its share.

    >>> round(ece([0.95, 1.0], [1, 0], bins=10), 3)
    0.475
    """
    confidence = probabilities(confidence, "confidence")
    gap = flags(correct, "correct", len(confidence)) - confidence
    weights = counts(weights, len(gap)).astype(np.float64)
    gap_by_bin = _sums_by_bin(gap, bin_index(confidence, bins), bins, weights)
    return ratio(np.abs(gap_by_bin).sum(-1), weights.sum(-1))


def chance_ece(confidence: ArrayLike, bins: int = 15, draws: int = 100) -> np.ndarray:
    """[draws] the ECE of these confidences if each image is right as often as its own says.

    It is the part of an ECE that the size of the set explains.
    """
    confidence = probabilities(confidence, "confidence")
    correct = np.random.default_rng(len(confidence)).random((draws, len(confidence))) < confidence
    index = bin_index(confidence, bins)
    gap_by_bin = _sums_by_bin(np.ones(len(index)), index, bins, correct - confidence)
    return np.abs(gap_by_bin).sum(-1) / len(confidence)


def reliability(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 15
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ECE bin's mean confidence, accuracy and image count; NaN for the means of empty bins."""
    confidence = probabilities(confidence, "confidence")
    correct = flags(correct, "correct", len(confidence))
    index = bin_index(confidence, bins)
    images = np.bincount(index, minlength=bins)
    return (
        ratio(np.bincount(index, confidence, bins), images),
        ratio(np.bincount(index, correct, bins), images),
        images,
    )


def mode(values: ArrayLike, bins: int, top: float, *, weights: np.ndarray | None = None) -> Value:
    """Centre of the fullest bin over [0, top], the lowest of them on a tie."""
    values = numbers(values, "values")
    index, ones = bin_index(values, bins, top), np.ones(len(values))
    histogram = _sums_by_bin(ones, index, bins, counts(weights, len(values)))
    centre = (histogram.argmax(-1) + 0.5) * top / bins
    return np.where(histogram.any(-1), centre, np.nan)[()]


def _sums_by_bin(
    values: np.ndarray, index: np.ndarray, bins: int, weights: np.ndarray
) -> np.ndarray:
    if weights.ndim == 1:
        return np.bincount(index, weights * values, bins)
    # With each value in its bin's column, one product sums every resample.
    table = np.zeros((len(values), bins))
    table[np.arange(len(values)), index] = values
    return weights @ table
