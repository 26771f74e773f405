"""Scores of the mean distribution, which every method gives."""

import numpy as np

from bmc import metrics
from bmc.prediction import Prediction
from bmc.scores.base import score


@score(probability=True, methods=["vanilla"])
def softmax(prediction: Prediction) -> np.ndarray:
    """The predicted class's probability. It is also the own score of methods that average."""
    return prediction.mu


@score()
def entropy(prediction: Prediction) -> np.ndarray:
    """Minus the distribution's entropy, in nats."""
    return -metrics.entropy(prediction.log_probs)
