"""Scores of the logits' size, which the softmax divides out."""

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.base import score


@score(needs=["logits"], methods=["vanilla"])
def energy(prediction: Prediction) -> np.ndarray:
    """log Σ exp(logit): minus the free energy of Liu et al. (2020), at temperature 1."""
    return prediction["log_partition"]


@score(needs=["logits"], methods=["vanilla"], title="largest logit")
def max_logit(prediction: Prediction) -> np.ndarray:
    """The largest logit (Hendrycks et al., 2022)."""
    return prediction.log_probs.max(axis=1) + prediction["log_partition"]
