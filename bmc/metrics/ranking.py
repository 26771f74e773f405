"""How well a score sorts images. Only its order matters, and tied images move together."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.metrics.arrays import Value, counts, flags, numbers, ratio


def auroc(score: ArrayLike, positive: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """The chance that a positive image scores above a negative one; a tie counts half.

    For error detection, pass confidence and correctness.
    """
    positives, negatives = _accepted(score, positive, weights)
    trapezoids = np.vecdot(np.diff(negatives), positives[..., 1:] + positives[..., :-1]) / 2
    return ratio(trapezoids, positives[..., -1] * negatives[..., -1])


def fpr95(score: ArrayLike, positive: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """The share of negatives accepted by the highest threshold that accepts 95% of positives.

    For OOD detection the in-distribution images are the positives.
    """
    positives, negatives = _accepted(score, positive, weights)
    threshold = (20 * positives >= 19 * positives[..., -1:]).argmax(-1, keepdims=True)
    accepted = np.take_along_axis(negatives, threshold, -1)[..., 0]
    return ratio(accepted, negatives[..., -1] * (positives[..., -1] > 0))


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The share of images kept, and their error rate, at each distinct confidence from the top."""
    right, wrong = _accepted(confidence, correct, None)
    kept = (right + wrong)[1:]
    return kept / (right[-1] + wrong[-1]), wrong[1:] / kept


def aurc(confidence: ArrayLike, correct: ArrayLike, *, weights: np.ndarray | None = None) -> Value:
    """Area under the risk-coverage curve: the mean, over images, of the risk at their threshold."""
    right, wrong = _accepted(confidence, correct, weights)
    kept = right + wrong
    risk = wrong[..., 1:] / np.maximum(kept[..., 1:], np.finfo(np.float64).tiny)
    return ratio(np.vecdot(np.diff(kept), risk), kept[..., -1])


def _accepted(
    score: ArrayLike, positive: ArrayLike, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """[..., 1 + distinct scores] positives and negatives accepted as the threshold falls."""
    score = numbers(score, "the score")
    positive = flags(positive, "the outcome", len(score))
    order = np.argsort(-score)
    ranked = score[order]
    ordered = counts(weights, len(score)).take(order, axis=-1)

    totals = np.zeros((2, *ordered.shape[:-1], len(score) + 1))
    np.cumsum(ordered, axis=-1, out=totals[0, ..., 1:])
    np.cumsum(ordered * positive[order], axis=-1, out=totals[1, ..., 1:])
    between_ties = np.ones(len(score) + 1, dtype=bool)
    between_ties[1:-1] = ranked[1:] != ranked[:-1]
    images, positives = totals.compress(between_ties, axis=-1)
    return positives, images - positives
