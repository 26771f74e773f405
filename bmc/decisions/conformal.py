"""Split conformal prediction: a limit that a new image exceeds with a stated chance at most."""

import math
from fractions import Fraction

import numpy as np


def limit(values: np.ndarray, share: float) -> float:
    """What at least `share` of new values do not exceed. It takes `fewest(share)` values."""
    rank = math.ceil((len(values) + 1) * _exact(share))
    return float(np.sort(values)[rank - 1])


def fewest(share: float) -> int:
    return math.ceil(_exact(share) / (1 - _exact(share)))


def _exact(share: float) -> Fraction:
    """In floats, 20 × 0.95 may land on either side of 19."""
    return Fraction(share).limit_denominator(10**9)
