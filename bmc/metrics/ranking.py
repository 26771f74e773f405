"""How well a score sorts images. Only its order matters, and tied images move together."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.metrics.arrays import Value, flags, numbers, ratio
from bmc.metrics.weights import BySource, Weights, sums_by_bin

RANKS, RANKS_FOR_A_THRESHOLD = 512, 4096
"""A bootstrap treats neighbouring scores as tied until this many ranks are left."""


def auroc(score: ArrayLike, positive: ArrayLike, *, weights: Weights = None) -> Value:
    """The chance that a positive image scores above a negative one; a tie counts half.

    For error detection, pass confidence and correctness.
    """
    positives, negatives = _by_rank(score, positive, weights)
    above = positives.cumsum(-1) - positives / 2
    return ratio((negatives * above).sum(-1), positives.sum(-1) * negatives.sum(-1))


def fpr95(score: ArrayLike, positive: ArrayLike, *, weights: Weights = None) -> Value:
    """The share of negatives accepted by the highest threshold that accepts 95% of positives.

    For OOD detection the in-distribution images are the positives.
    """
    positives, negatives = _by_rank(score, positive, weights, RANKS_FOR_A_THRESHOLD)
    # A negative is accepted unless 95% of the positives score above it.
    accepted = 20 * (positives.cumsum(-1) - positives) < 19 * positives.sum(-1, keepdims=True)
    defined = np.where(positives.any(-1), negatives.sum(-1), 0)
    return ratio(negatives.sum(-1, where=accepted), defined)


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The share of images kept, and their error rate, at each distinct confidence from the top."""
    right, wrong = _by_rank(confidence, correct, None)
    kept = (right + wrong).cumsum()
    return kept / kept[-1:], wrong.cumsum() / kept


def aurc(confidence: ArrayLike, correct: ArrayLike, *, weights: Weights = None) -> Value:
    """Area under the risk-coverage curve: the mean, over images, of the risk at their threshold."""
    right, wrong = _by_rank(confidence, correct, weights)
    images = right + wrong
    risk = wrong.cumsum(-1) / images.cumsum(-1).clip(1)  # 0/0 above a resample's first image
    return ratio((images * risk).sum(-1), images.sum(-1))


def _by_rank(
    score: ArrayLike, positive: ArrayLike, weights: Weights, most: int = RANKS
) -> tuple[np.ndarray, np.ndarray]:
    """[..., ranks] the positives and the negatives at each distinct score, from the highest."""
    score = numbers(score, "the score")
    is_positive = flags(positive, "the outcome", len(score)).astype(bool)
    distinct, rank = np.unique(-score, return_inverse=True)
    ranks = len(distinct)
    if isinstance(weights, BySource) and ranks > most:
        rank, ranks = rank * most // ranks, most
    index = np.where(is_positive, rank, ranks + rank)
    counts = sums_by_bin(np.ones(len(score)), index, 2 * ranks, weights)
    return counts[..., :ranks], counts[..., ranks:]
