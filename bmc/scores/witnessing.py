"""How far the witnesses support the plain pass's class."""

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.base import score

# One set for every network, fitted on development images of seven networks and then rounded.
INTERCEPT = -1.2
WEIGHTS = {"pooled_odds": 0.75, "best_support": 1.1, "contrast_support": 1.4}
LINEAR_RANGE = 3
"""Beyond this many nats, further odds count for less: they mostly show the logits' scale."""


@score(needs=list(WEIGHTS), probability=True, methods=["witnesses"])
def support(prediction: Prediction) -> np.ndarray:
    """The chance that the class is right, as a logistic function of three statistics.

    `pooled_odds` is its log-odds against its five strongest rivals, over all passes.
    `best_support` is the highest probability that any pass gives it, and `contrast_support` the one
    that it has with the image's contrast restored.
    """
    values = {name: prediction[name].astype(np.float64) for name in WEIGHTS}
    values["pooled_odds"] = LINEAR_RANGE * np.arcsinh(values["pooled_odds"] / LINEAR_RANGE)
    return 1 / (1 + np.exp(-INTERCEPT - sum(WEIGHTS[name] * values[name] for name in WEIGHTS)))
