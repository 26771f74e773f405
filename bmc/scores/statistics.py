"""What a fitted score may know about a prediction: one number per image and name."""

__lazy_modules__ = ["scipy.special"]

import numpy as np
from scipy.special import logsumexp

from bmc import metrics
from bmc.prediction import Prediction

# Keeps the statistics finite where a network outputs a probability of exactly 0.
LOG_PROB_FLOOR = -50.0


def statistics(prediction: Prediction) -> dict[str, np.ndarray]:
    """The first group describes the mean distribution; the second exists only under masking."""
    log_probs = np.maximum(prediction.log_probs, LOG_PROB_FLOOR)
    rivals = log_probs.copy()
    images = np.arange(len(rivals))
    own = log_probs[images, prediction.label].astype(np.float64)
    rivals[images, prediction.label] = -np.inf
    return {
        # From the rivals' mass and not from 1 − μ, which float32 rounds to 0.
        "log_odds": own - logsumexp(rivals, axis=1),
        "margin": own - rivals.max(axis=1),
        "entropy": metrics.entropy(log_probs),
        "height": own - log_probs.mean(axis=1),
        "sigma": prediction.sigma.astype(np.float64),
        "vote_share": prediction.votes / prediction.passes,
    }


OF_DISTRIBUTION = ("log_odds", "margin", "entropy", "height")
OF_MASKING = ("sigma", "vote_share")
