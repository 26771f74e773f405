"""Scores of the masked variants' μ and σ, and the paper's ensemble."""

from dataclasses import replace

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.base import score


def stability(sigma: np.ndarray) -> np.ndarray:
    """(2/π)·arctan(1/σ), which is 1 at σ = 0."""
    return np.arctan2(1.0, np.asarray(sigma, dtype=np.float64)) / (np.pi / 2)


@score(probability=True, methods=["bmc"], title="Eq. 2")
def paper(prediction: Prediction, *, alpha: float = 0.5, sigma_scale: float = 1) -> np.ndarray:
    """Eq. 2, as printed unless σ is scaled. As printed, it never falls below 0.35."""
    mu, sigma = prediction.mu.astype(np.float64), prediction.sigma.astype(np.float64)
    return alpha * mu + (1 - alpha) * stability(sigma_scale * sigma)


@score(probability=True, methods=["bmc"])
def mean(prediction: Prediction) -> np.ndarray:
    """μ alone: the predicted class's mean probability over the variants."""
    return prediction.mu


@score(probability=True, methods=["bmc"])
def product(prediction: Prediction) -> np.ndarray:
    """μ·(2/π)·arctan(1/σ): instability can only lower the mean probability."""
    return prediction.mu * stability(prediction.sigma)


@score(needs=["dropout_prob"], probability=True, methods=["ensemble"])
def ensemble(prediction: Prediction, *, alpha: float = 0.5, sigma_scale: float = 1) -> np.ndarray:
    """The mean of Eq. 2 and MC dropout's probability for BMC's class."""
    masking = paper.formula(prediction, alpha=alpha, sigma_scale=sigma_scale)
    return (masking + prediction["dropout_prob"]) / 2


def with_dropout(masking: Prediction, dropout: Prediction) -> Prediction:
    """The ensemble's outputs: BMC's, with the mean of the two distributions. Not yet scored."""
    dropout_prob = np.exp(dropout.log_probs[np.arange(len(masking)), masking.label])
    return replace(
        masking,
        log_probs=np.logaddexp(masking.log_probs, dropout.log_probs) - np.log(np.float32(2)),
        outputs={**masking.outputs, "dropout_prob": dropout_prob, "dropout_passes": dropout.passes},
    )
