"""Confidences from BMC's statistics that need no labels. Higher always means more trusted."""

import numpy as np


def stability(sigma: np.ndarray) -> np.ndarray:
    """(2/π)·arctan(1/σ), which is 1 at σ = 0."""
    return np.arctan2(1.0, np.asarray(sigma, dtype=np.float64)) / (np.pi / 2)


def paper_score(mu: np.ndarray, sigma: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    """Eq. 2, as printed."""
    return alpha * np.asarray(mu, dtype=np.float64) + (1 - alpha) * stability(sigma)
