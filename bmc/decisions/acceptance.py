"""Accept or review, with the error among accepted images bounded: Learn then Test.

Each candidate threshold is the hypothesis "its error is above the bound", which an exact binomial
test may reject (Angelopoulos et al., 2021). The tests run from strict to lenient, and one that
passes hands its share of the allowed risk to the next (Wiens's fallback procedure, 2003).
"""

__lazy_modules__ = ["scipy.special"]

import math

import numpy as np
from scipy.special import bdtr

SHARES = np.arange(1, 101) / 100
"""Of the images, about, that each candidate accepts."""
STARTS = (0.1, 0.3, 0.6)
"""Shares at which testing starts anew, since a strict candidate may fail for lack of images."""


def candidates(confidence: np.ndarray) -> np.ndarray:
    """One threshold for each of `SHARES`, from other images than those that test them."""
    return np.append(np.quantile(confidence, 1 - SHARES[:-1]), np.finfo(float).min)


def threshold(
    thresholds: np.ndarray,
    confidence: np.ndarray,
    correct: np.ndarray,
    max_error: float,
    probability: float,
) -> float | None:
    """The most lenient of the `candidates` that is shown to keep the bound, if any is.

    Args:
        thresholds: From `candidates`.
        confidence: [N] of labelled images.
        correct: [N] whether each was classified rightly.
        max_error: The bound on the share of errors among accepted images.
        probability: With which the bound holds, over the draw of the labelled images.
    """
    accepted, errors = _counts(thresholds, confidence, correct)
    p_values = np.where(accepted > 0, bdtr(errors, accepted, max_error), 1)
    risk = 1 - probability
    # A start needs room for an error or two. These depend on the number of images alone.
    fewest = 1.5 * fewest_accepted(max_error, 1 - risk / len(STARTS))
    starts = [share for share in STARTS if share * len(confidence) >= fewest] or [SHARES[-1]]
    best, level = None, 0.0
    for share, candidate, p_value in zip(SHARES, thresholds, p_values, strict=True):
        level += risk / len(starts) if share in starts else 0
        if level and p_value <= level:
            best = float(candidate)
        else:
            level = 0
    return best


def fewest_accepted(max_error: float, probability: float) -> int:
    """How many accepted images prove the bound if none of them is wrong."""
    return math.ceil(math.log(1 - probability) / math.log(1 - max_error))


def images_needed(
    thresholds: np.ndarray,
    confidence: np.ndarray,
    correct: np.ndarray,
    max_error: float,
    probability: float,
) -> int | None:
    """About how many images like these would prove the bound; None if no number would."""
    accepted, errors = _counts(thresholds, confidence, correct)
    starts = np.isin(SHARES, STARTS)
    rates = errors[starts] / accepted[starts].clip(1)
    counts = np.ceil(len(confidence) * np.geomspace(1.25, 1e5, 200))[:, None]
    kept = (counts * SHARES[starts]).astype(int)
    p_values = bdtr(np.ceil(kept * rates).astype(int), kept, max_error)
    fewest = 1.5 * fewest_accepted(max_error, 1 - (1 - probability) / len(STARTS))
    enough = ((p_values <= (1 - probability) / len(STARTS)) & (kept >= fewest)).any(axis=1)
    return int(counts[enough.argmax(), 0]) if enough.any() else None


def _counts(
    thresholds: np.ndarray, confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold, the images at or above it, and the errors among them."""
    accepted = confidence >= thresholds[:, None]
    return accepted.sum(axis=1), (accepted & ~correct).sum(axis=1)
