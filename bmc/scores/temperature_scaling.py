"""Temperature scaling (Guo et al., 2017), fitted on labelled images."""

import numpy as np

from bmc.errors import BmcError
from bmc.prediction import Prediction
from bmc.scores.base import score
from bmc.scores.formulas import Temperature


def _fit(prediction: Prediction, truth: np.ndarray) -> Temperature:
    if not (known := truth >= 0).any():
        raise BmcError("temperature is fitted on labelled images, and there are none.")
    labelled, truth = prediction.take(known), truth[known]
    if (labelled.label == truth).all():  # the likelihood then rises all the way to certainty
        return Temperature(1)
    return Temperature.fit(lambda candidate: float(candidate.nll(labelled, truth).mean()))


def _scaled(prediction: Prediction, fitted: Temperature) -> np.ndarray:
    return fitted.log_probs(prediction)


@score(probability=True, methods=["vanilla"], fit=_fit, distribution=_scaled)
def temperature(prediction: Prediction, fitted: Temperature) -> np.ndarray:
    """The predicted class's probability, at the temperature that makes the labels likeliest."""
    return fitted(prediction)
