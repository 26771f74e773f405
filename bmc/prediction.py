"""The one result type of every method, and the ensemble, which is derived from two of them."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Prediction:
    """One entry per image. A pass is a masked variant, a dropout sample or the one plain pass."""

    label: np.ndarray
    """[N] the predicted class."""
    confidence: np.ndarray
    """[N] the method's score in [0, 1]; higher means more trusted."""
    log_probs: np.ndarray
    """[N, classes] natural logarithm of the softmax, averaged over the passes."""
    mu: np.ndarray
    """[N] mean probability of `label` over the passes."""
    sigma: np.ndarray
    """[N] its population standard deviation."""
    votes: np.ndarray
    """[N] passes whose top class is `label`."""
    passes: np.ndarray
    """[N] passes used."""
    position_probs: np.ndarray | None = None
    """[N, positions] probability of `label` under each mask, row-major; NaN where not run."""


def ensemble(masking: Prediction, dropout: Prediction) -> Prediction:
    """BMC's class, scored by the mean of BMC's score and MC dropout's probability for it."""
    images = np.arange(len(masking.label))
    dropout_prob = np.exp(dropout.log_probs[images, masking.label])
    return replace(
        masking,
        confidence=(masking.confidence + dropout_prob) / 2,
        log_probs=np.logaddexp(masking.log_probs, dropout.log_probs) - np.log(np.float32(2)),
    )
