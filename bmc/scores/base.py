"""What a score is, and the decorator that makes one of a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bmc.errors import BmcError
from bmc.metrics.arrays import ROUNDING
from bmc.prediction import Prediction

if TYPE_CHECKING:
    from bmc.scores.score_files import FittedScore

Formula = Callable[..., np.ndarray]
Fit = Callable[[Prediction, np.ndarray], Any]


@dataclass(frozen=True)
class Score:
    """Call it on a `Prediction` for one number an image. `score` describes the fields."""

    name: str
    formula: Formula
    title: str
    needs: tuple[str, ...] = ()
    probability: bool = False
    methods: tuple[str, ...] = ()
    fit: Fit | None = None
    distribution: Formula | None = None
    file: "FittedScore | None" = None
    """The score file behind it, which knows its model and its fitting images."""

    def __call__(self, prediction: Prediction) -> np.ndarray:
        if self.fit is not None:
            raise BmcError(
                f"The score {self.name} must be fitted first: use "
                "score.fitted_on(prediction, truth) on other images."
            )
        if lacking := [name for name in self.needs if not prediction.has(name)]:
            raise BmcError(f"The score {self.name} needs {lacking[0]}, which these results lack.")
        values = np.asarray(self.formula(prediction), dtype=np.float64)
        if values.shape != (len(prediction),) or np.isnan(values).any():
            found = "NaN" if values.shape == (len(prediction),) else f"shape {list(values.shape)}"
            raise BmcError(
                f"The score {self.name} must give one number an image, but for "
                f"{len(prediction)} images it gave {found}."
            )
        if self.probability and ((values < 0) | (values > 1 + ROUNDING)).any():
            raise BmcError(
                f"The score {self.name} is declared a probability, but spans {values.min():g} to "
                f"{values.max():g}. Give it probability=False."
            )
        return values

    def log_probs(self, prediction: Prediction) -> np.ndarray:
        """[N, classes] the distribution behind it: the method's, unless the score reshapes that."""
        return self.distribution(prediction) if self.distribution else prediction.log_probs

    @property
    def settings(self) -> dict[str, Any]:
        """Its formula's keyword-only arguments, with their present values."""
        parameters = inspect.signature(self.formula).parameters.values()
        return {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}

    def at(self, **settings: Any) -> "Score":
        """The same score at other settings, as in `paper.at(alpha=0.3)`."""
        if unknown := settings.keys() - self.settings.keys():
            raise BmcError(f"The score {self.name} has no setting {min(unknown)}.")
        return replace(self, formula=partial(self.formula, **settings)) if settings else self

    def following(self, settings: Mapping[str, Any]) -> "Score":
        """The same score at those of a method's settings that concern it."""
        return self.at(**{name: settings[name] for name in self.settings if name in settings})

    def fitted_on(self, prediction: Prediction, truth: Any = None) -> "Score":
        """A score that can be called, for other images than these.

        Args:
            prediction: A method's outputs on the fitting images.
            truth: [N] their true classes, -1 where unknown. None: all are unknown.
        """
        if self.fit is None:
            return self
        truth = np.full(len(prediction), -1) if truth is None else np.asarray(truth)
        if truth.shape != (len(prediction),):
            raise BmcError(f"truth has shape {list(truth.shape)} for {len(prediction)} images.")
        fitted = self.fit(prediction, truth)

        def bound(formula: Formula) -> Formula:
            return lambda other: formula(other, fitted)

        distribution = bound(self.distribution) if self.distribution else None
        return replace(self, formula=bound(self.formula), distribution=distribution, fit=None)


def score(
    *,
    needs: Sequence[str] = (),
    probability: bool = False,
    title: str | None = None,
    methods: Sequence[str] = (),
    fit: Fit | None = None,
    distribution: Formula | None = None,
) -> Callable[[Formula], Score]:
    """Make a score of a function from a `Prediction` to [N] numbers, under the function's name.

    Args:
        needs: The outputs that it reads. Those that every method gives may be left out.
        probability: Whether it is the chance of being right, and so has a calibration.
        title: Its name in tables and figures.
        methods: The methods that it is meant for, their subclasses included. By default, all that
            give `needs`.
        fit: From a prediction and its true classes (-1: unknown) to anything, which the function
            then gets as its second argument.
        distribution: Called like the function, for [N, classes] log-probabilities that take the
            place of the method's in Brier score, NLL and entropy.
    """

    def made(formula: Formula) -> Score:
        name = formula.__name__
        words = title or name.replace("_", " ")
        return Score(
            name, formula, words, _names(needs), probability, _names(methods), fit, distribution
        )

    return made


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
