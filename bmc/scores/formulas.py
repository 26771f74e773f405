"""The two things that can be fitted: a logistic regression and a temperature."""

__lazy_modules__ = [
    "scipy.optimize",
    "scipy.special",
    "sklearn.linear_model",
    "sklearn.preprocessing",
]

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from bmc import metrics
from bmc.errors import BmcError
from bmc.prediction import Prediction
from bmc.scores.statistics import OF_DISTRIBUTION, OF_MASKING, statistics

PENALTY = 1e-3
"""Half this, times the squared coefficients of the standardised statistics, joins the mean loss."""
FEWEST_OF_EACH = 10
TEMPERATURE_RANGE = (0.02, 50.0)


@dataclass(frozen=True)
class Logistic:
    """The chance of being right: sigmoid(intercept + Σ coefficient · feature)."""

    intercept: float
    coefficients: Mapping[str, float]

    def __post_init__(self) -> None:
        if unknown := self.coefficients.keys() - {*OF_DISTRIBUTION, *OF_MASKING}:
            raise ValueError(f"unknown statistics {sorted(unknown)}")
        if not np.isfinite([self.intercept, *self.coefficients.values()]).all():
            raise ValueError("a coefficient is not a finite number")

    def __call__(self, prediction: Prediction) -> np.ndarray:
        columns = statistics(prediction)
        terms = (slope * columns[name] for name, slope in self.coefficients.items())
        return expit(self.intercept + sum(terms))

    @classmethod
    def fit(
        cls, columns: Mapping[str, np.ndarray], correct: np.ndarray, weights: np.ndarray
    ) -> "Logistic":
        """From each image's named statistics, whether it was right, and its weight."""
        names, table = list(columns), np.column_stack(list(columns.values()))
        scaler = StandardScaler().fit(table)
        regression = LogisticRegression(alpha=PENALTY, tol=1e-8, solver="newton-cholesky")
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
        log_probs = self.log_probs(prediction)
        return np.exp(log_probs[np.arange(len(log_probs)), prediction.label])

    def nll(self, prediction: Prediction, truth: np.ndarray) -> np.ndarray:
        """[N] for a fit. A true class that the network rules out says nothing, and counts as 0."""
        return np.nan_to_num(metrics.nll(self.log_probs(prediction), truth), posinf=0)

    @classmethod
    def fit(cls, loss: Callable[["Temperature"], float]) -> "Temperature":
        """Minimise `loss`, a weighted sum of `nll` (Guo et al., 2017)."""
        bounds = np.log(TEMPERATURE_RANGE)
        best = minimize_scalar(lambda logarithm: loss(cls(np.exp(logarithm))), bounds=bounds)
        return cls(_short(np.exp(best.x)))

    def log_probs(self, prediction: Prediction) -> np.ndarray:
        """[N, classes] the distribution at this temperature."""
        scaled = np.divide(prediction.log_probs, self.temperature, dtype=np.float64)
        scaled -= scaled.max(axis=1, keepdims=True)
        scaled -= np.log(np.exp(scaled).sum(axis=1, keepdims=True))
        return scaled


def require_both_outcomes(correct: np.ndarray) -> None:
    """Without right and wrong predictions, any fit runs off to 0 or 1."""
    right, wrong = int(correct.sum()), int((~correct).sum())
    if min(right, wrong) < FEWEST_OF_EACH:
        raise BmcError(
            f"A fit needs at least {FEWEST_OF_EACH} right and {FEWEST_OF_EACH} wrong predictions, "
            f"but there are {right} right and {wrong} wrong. Run on more images."
        )


def _short(value: float) -> float:
    return float(f"{value:.6g}")
