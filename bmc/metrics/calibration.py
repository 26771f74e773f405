"""Means and binned metrics: how well confidence matches accuracy."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.errors import BmcError
from bmc.metrics.arrays import Value, flags, numbers, probabilities, ratio
from bmc.metrics.weights import BySource, Weights, sums_by_bin, total


def mean(values: ArrayLike, *, weights: Weights = None) -> Value:
    values = numbers(values, "values")
    return ratio(total(values, weights), total(np.ones(len(values)), weights))


def accuracy_above(
    confidence: ArrayLike,
    correct: ArrayLike,
    threshold: float,
    *,
    weights: Weights = None,
) -> Value:
    """Accuracy of the images whose confidence is at least `threshold`."""
    kept = (probabilities(confidence, "confidence") >= threshold).astype(np.float64)
    right = kept * flags(correct, "correct", len(kept))
    return ratio(total(right, weights), total(kept, weights))


def bin_index(values: np.ndarray, bins: int, top: float = 1.0) -> np.ndarray:
    """Equal-width bins over [0, top], closed on the right; 0 falls in the first."""
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise BmcError(f"bins must be a whole number of at least 1, not {bins!r}")
    # k/bins is the float nearest to the true edge; linspace's k·(1/bins) is not always.
    return np.searchsorted(np.arange(1, bins) / bins * top, values, side="left")


def ece(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 15, *, weights: Weights = None
) -> Value:
    """Expected calibration error: each bin's |accuracy − confidence|, weighted by its share.

    >>> round(ece([0.95, 1.0], [1, 0], bins=10), 3)
    0.475
    """
    confidence = probabilities(confidence, "confidence")
    gap = flags(correct, "correct", len(confidence)) - confidence
    gap_by_bin = sums_by_bin(gap, bin_index(confidence, bins), bins, weights)
    return ratio(np.abs(gap_by_bin).sum(-1), total(np.ones(len(gap)), weights))


def chance_ece(confidence: ArrayLike, bins: int = 15, draws: int = 100) -> np.ndarray:
    """[draws] the ECE of these confidences if each image is right as often as its own says.

    It is the part of an ECE that the size of the set explains.
    """
    confidence = probabilities(confidence, "confidence")
    count, column = len(confidence), confidence[:, None]
    correct = np.random.default_rng(count).random((count, draws)) < column
    gaps = BySource(correct - column, np.arange(count))
    gap_by_bin = sums_by_bin(np.ones(count), bin_index(confidence, bins), bins, gaps)
    return ratio(np.abs(gap_by_bin).sum(-1), np.array(count))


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


def mode(values: ArrayLike, bins: int, top: float, *, weights: Weights = None) -> Value:
    """Centre of the fullest bin over [0, top], the lowest of them on a tie."""
    values = numbers(values, "values")
    index, ones = bin_index(values, bins, top), np.ones(len(values))
    histogram = sums_by_bin(ones, index, bins, weights)
    centre = (histogram.argmax(-1) + 0.5) * top / bins
    return np.where(histogram.any(-1), centre, np.nan)[()]
