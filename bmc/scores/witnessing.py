"""How far the witnesses support the plain pass's class."""

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.base import score


@score(probability=True, methods=["witnesses"])
def support(prediction: Prediction) -> np.ndarray:
    """The predicted class's probability once the passes' logits are averaged."""
    return np.exp(prediction.log_probs[np.arange(len(prediction)), prediction.label])
