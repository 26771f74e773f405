"""Confidences from BMC's statistics that need no labels. Higher always means more trusted."""

from collections.abc import Callable

import numpy as np

from bmc.prediction import Prediction

Score = Callable[[Prediction], np.ndarray]


def stability(sigma: np.ndarray) -> np.ndarray:
    """(2/π)·arctan(1/σ), which is 1 at σ = 0."""
    return np.arctan2(1.0, np.asarray(sigma, dtype=np.float64)) / (np.pi / 2)


def paper_score(mu: np.ndarray, sigma: np.ndarray, alpha: float = 0.5) -> np.ndarray:
    """Eq. 2, as printed."""
    return alpha * np.asarray(mu, dtype=np.float64) + (1 - alpha) * stability(sigma)


def paper(prediction: Prediction) -> np.ndarray:
    """Eq. 2 at α = 0.5, which never falls below 0.35."""
    return paper_score(prediction.mu, prediction.sigma)


def mean(prediction: Prediction) -> np.ndarray:
    """μ alone: the predicted class's mean probability over the variants."""
    return prediction.mu.astype(np.float64)


def product(prediction: Prediction) -> np.ndarray:
    """μ·(2/π)·arctan(1/σ): instability can only lower the mean probability."""
    return prediction.mu * stability(prediction.sigma)


LABEL_FREE: dict[str, Score] = {"paper": paper, "mean": mean, "product": product}
DEFAULT = "product"
