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
    return np.append(np.quantile(confidence, 1 - SHARES[:-1]), np.finfo(np.float32).min)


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
    place = _most_lenient(accepted, errors, max_error, probability)
    return None if place is None else float(thresholds[place])


def _most_lenient(
    accepted: np.ndarray, errors: np.ndarray, max_error: float, probability: float
) -> int | None:
    p_values = np.where(accepted > 0, bdtr(errors, accepted, max_error), 1)
    starts = _starts(accepted[-1], max_error, probability)
    best, level = None, 0.0
    for place, share in enumerate(SHARES):
        level += (1 - probability) / len(starts) if share in starts else 0
        if level and p_values[place] <= level:
            best = place
        else:
            level = 0
    return best


def _starts(count: int, max_error: float, probability: float) -> list[float]:
    """Those with room for an error. They must not depend on which images are wrong."""
    fewest = 1.5 * fewest_accepted(max_error, 1 - (1 - probability) / len(STARTS))
    if starts := [share for share in STARTS if share * count >= fewest]:
        return starts
    # Too few for that. Half goes to the strictest candidate that is likely to accept enough, and
    # half to accepting all, so that more images never fail a model that is always right.
    fewest = 1.25 * fewest_accepted(max_error, 1 - (1 - probability) / 2)
    return sorted({*SHARES[SHARES * count >= fewest][:1], SHARES[-1]})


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
    # Drawn toward the bound by one error's worth of images, since a small sample may be lucky.
    rates = (errors + 1) / (accepted + 1 / max_error)
    for count in np.ceil(len(confidence) * np.geomspace(1.25, 1e4, 100)):
        kept = np.rint(count * SHARES).astype(int)
        wrong = np.ceil(kept * rates).astype(int)
        if _most_lenient(kept, wrong, max_error, probability) is not None:
            return int(count)
    return None


def _counts(
    thresholds: np.ndarray, confidence: np.ndarray, correct: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold, the images at or above it, and the errors among them."""
    accepted = confidence >= thresholds[:, None]
    return accepted.sum(axis=1), (accepted & ~correct).sum(axis=1)
