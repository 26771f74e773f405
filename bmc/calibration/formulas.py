"""The two things that can be fitted: a logistic regression and a temperature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax

from bmc import metrics
from bmc.calibration.features import DISTRIBUTION_FEATURES, MASKING_FEATURES, features
from bmc.errors import BmcError
from bmc.prediction import Prediction

PENALTY = 1e-3
"""Half this, times the squared coefficients of the standardised features, joins the mean loss."""
FEWEST_OF_EACH = 10
TEMPERATURE_RANGE = (0.02, 50.0)


@dataclass(frozen=True)
class Logistic:
    """The chance of being right: sigmoid(intercept + Σ coefficient · feature)."""

    intercept: float
    coefficients: Mapping[str, float]

    def __post_init__(self) -> None:
        if unknown := self.coefficients.keys() - {*DISTRIBUTION_FEATURES, *MASKING_FEATURES}:
            raise ValueError(f"unknown features {sorted(unknown)}")
        if not np.isfinite([self.intercept, *self.coefficients.values()]).all():
            raise ValueError("a coefficient is not a finite number")

    def __call__(self, prediction: Prediction) -> np.ndarray:
        table = _table(prediction, list(self.coefficients))
        return expit(self.intercept + table @ np.array(list(self.coefficients.values())))

    @classmethod
    def fit(
        cls, prediction: Prediction, labels: np.ndarray, weights: np.ndarray, names: Sequence[str]
    ) -> "Logistic":
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        correct = _outcomes(prediction, labels)
        table = _table(prediction, names)
        scaler = StandardScaler().fit(table)
        regression = LogisticRegression(C=1 / PENALTY, tol=1e-8, solver="newton-cholesky")
        regression.fit(scaler.transform(table), correct, sample_weight=weights / weights.sum())
        slopes = regression.coef_[0] / scaler.scale_
        intercept = regression.intercept_[0] - slopes @ scaler.mean_
        return cls(_short(intercept), dict(zip(names, map(_short, slopes), strict=True)))


@dataclass(frozen=True)
class Temperature:
    """The predicted class's probability once the logits are divided by the temperature."""

    temperature: float

    def __post_init__(self) -> None:
        if not 0 < self.temperature < np.inf:
            raise ValueError("the temperature is not a positive number")

    def __call__(self, prediction: Prediction) -> np.ndarray:
        log_probs = self._scaled(prediction)
        return np.exp(log_probs[np.arange(len(log_probs)), prediction.label])

    @classmethod
    def fit(cls, prediction: Prediction, labels: np.ndarray, weights: np.ndarray) -> "Temperature":
        """Minimise the negative log-likelihood (Guo et al., 2017)."""
        from scipy.optimize import minimize_scalar

        def loss(log_temperature: float) -> float:
            return weights @ metrics.nll(cls(np.exp(log_temperature))._scaled(prediction), labels)

        _outcomes(prediction, labels)
        return cls(_short(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_RANGE)).x)))

    def _scaled(self, prediction: Prediction) -> np.ndarray:
        return log_softmax(prediction.log_probs.astype(np.float64) / self.temperature, axis=1)


def _table(prediction: Prediction, names: Sequence[str]) -> np.ndarray:
    columns = features(prediction)
    return np.column_stack([columns[name] for name in names])


def _outcomes(prediction: Prediction, labels: np.ndarray) -> np.ndarray:
    """Whether each prediction is right. Without both outcomes, any fit runs off to 0 or 1."""
    correct = prediction.label == labels
    right, wrong = int(correct.sum()), int((~correct).sum())
    if min(right, wrong) < FEWEST_OF_EACH:
        raise BmcError(
            f"A fit needs at least {FEWEST_OF_EACH} right and {FEWEST_OF_EACH} wrong predictions, "
            f"but there are {right} right and {wrong} wrong. Run on more images."
        )
    return correct


def _short(value: float) -> float:
    return float(f"{value:.6g}")
