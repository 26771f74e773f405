"""The three decisions about an image, fitted together on one labelled sample."""

__lazy_modules__ = ["scipy.stats"]

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import ks_2samp

from bmc.decisions import acceptance, conformal
from bmc.decisions.strangeness import Strangeness
from bmc.errors import BmcError
from bmc.prediction import Prediction

REFERENCE_SHARE, MOST_REFERENCES, FEWEST_REFERENCES = 0.25, 1000, 5
"""References define strangeness and propose thresholds. The other images give the guarantees."""
LOWEST = float(np.finfo(np.float32).min)
"""Stands for the logarithm of 0, which JSON cannot hold."""
MOST_KEPT = 1000
"""Of the fitting images' values, to compare a folder with."""
DRIFT_P_VALUE, DRIFT_SIZE = 1e-3, 0.1
"""A folder is unlike them if a Kolmogorov-Smirnov test is this sure of a gap of this size."""
_LEAST_SHARE = 1e-9  # anything nearer to 0 or 1 would take a billion images


@dataclass(frozen=True)
class Goals:
    """What the rules are to guarantee, for images drawn like the fitting ones.

    Args:
        max_error: The most errors among accepted images. None: no image is accepted or refused.
        coverage: How often an image's set holds its true class. None: no sets.
        false_alarms: How many such images are called unknown.
        probability: With which `max_error` holds. The other two hold on average over fits.
    """

    max_error: float | None = None
    coverage: float | None = None
    false_alarms: float = 0.05
    probability: float = 0.95

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not _LEAST_SHARE <= value <= 1 - _LEAST_SHARE:
                flag = name.replace("_", "-")
                raise BmcError(f"--{flag} is a share between 0 and 1, such as 0.05, not {value}.")

    def require_images(self, count: int) -> None:
        """Refuse a number of labelled images that cannot be enough, whatever the model says."""
        needs = {
            f"--false-alarms {self.false_alarms:g}": _in_all(
                conformal.fewest(1 - self.false_alarms)
            )
        }
        if self.coverage:
            needs[f"--coverage {self.coverage:g}"] = conformal.fewest(self.coverage)
        if self.max_error:
            accepted = acceptance.fewest_accepted(self.max_error, self.probability)
            needs[self.bound] = _in_all(accepted / (1 - self.false_alarms) + 1)
        goal = max(needs, key=needs.__getitem__)
        if count < needs[goal]:
            raise BmcError(
                f"{goal} needs at least {needs[goal]:,} labelled images, and there are {count:,}."
                + (" It needs more if the model gets any wrong." if goal == self.bound else "")
            )

    @property
    def bound(self) -> str:
        return f"--max-error {self.max_error} with probability {self.probability:g}"


class Decisions(NamedTuple):
    """Each [N], or None where there is no such rule."""

    accepted: np.ndarray | None
    sets: list[list[int]] | None
    """Class indices: the predicted one, and then the others from the likeliest."""
    unknown: np.ndarray
    strangeness: np.ndarray

    def columns(self) -> dict[str, np.ndarray]:
        """Under the names that users see."""
        found = {"unknown": self.unknown, "strangeness": self.strangeness}
        if self.accepted is not None:
            found["decision"] = np.where(self.accepted, "accept", "review")
        if self.sets is not None:
            found["set"] = np.fromiter(self.sets, object, len(self.sets))
        return found


def counted(columns: Mapping[str, np.ndarray]) -> str:
    """`Decisions.columns` in a few words."""
    found = [f"{columns['unknown'].sum():,} unknown"]
    if "decision" in columns:
        accepted = columns["decision"] == "accept"
        found = [f"{accepted.sum():,} accepted, {(~accepted).sum():,} to review ({found[0]})"]
    if "set" in columns:
        found.append(f"{np.mean(list(map(len, columns['set']))):.2f} classes a set")
    return ", ".join(found)


@dataclass(frozen=True)
class Rules:
    """Call it on a prediction and its confidence."""

    goals: Goals
    strangeness: Strangeness
    most_strangeness: float
    least_confidence: float | None
    least_log_prob: float | None
    """Of a class in the set: the method of Sadinle et al. (2019), known as LAC."""
    fitting: Mapping[str, list[float]]
    """Confidence and strangeness of some fitting images."""

    def __post_init__(self) -> None:
        goals = self.goals
        limits = [self.most_strangeness]
        for goal, limit in (
            (goals.max_error, self.least_confidence),
            (goals.coverage, self.least_log_prob),
        ):
            if (goal is None) != (limit is None):
                raise ValueError("a goal lacks its limit, or a limit its goal")
            limits.append(limit or 0)
        if not np.isfinite(
            [*limits, *self.fitting["confidence"], *self.fitting["strangeness"]]
        ).all():
            raise ValueError("a value is not a finite number")

    @classmethod
    def fit(cls, goals: Goals, sample: "Sample") -> "Rules":
        """Raises `BmcError` if the sample is too small for the goals, and says what would do."""
        goals.require_images(len(sample.confidence))
        testing = ~sample.is_reference
        confidence, strangeness = sample.confidence[testing], sample.strangeness[testing]
        most_strangeness = conformal.limit(strangeness, 1 - goals.false_alarms)
        least_confidence = least_log_prob = None
        if goals.max_error:
            # Given the limit, the images below it are a random sample of those that are not
            # unknown. So the bound holds although an unknown image is never accepted.
            known = strangeness < most_strangeness
            if (strangeness == most_strangeness).sum() > 1:  # duplicates
                known = strangeness <= most_strangeness
            least_confidence = _threshold(goals, sample, np.flatnonzero(testing)[known])
        if goals.coverage:
            # The references count too, since no class's probability depends on them.
            least_log_prob = -conformal.limit(-sample.log_prob_of_truth, goals.coverage)
        fitting = {"confidence": confidence, "strangeness": strangeness}
        kept = {name: values[:MOST_KEPT].tolist() for name, values in fitting.items()}
        return cls(goals, sample.measure, most_strangeness, least_confidence, least_log_prob, kept)

    def __call__(self, prediction: Prediction, confidence: np.ndarray) -> Decisions:
        strangeness = self.strangeness(prediction)
        sets = None
        if self.least_log_prob is not None:
            sets = _sets(prediction, self.least_log_prob)
        unknown = strangeness > self.most_strangeness
        return Decisions(self.accepted(confidence, strangeness), sets, unknown, strangeness)

    def accepted(self, confidence: np.ndarray, strangeness: np.ndarray) -> np.ndarray | None:
        """[N] An unknown image is never accepted."""
        if self.least_confidence is None:
            return None
        return (confidence >= self.least_confidence) & (strangeness <= self.most_strangeness)

    def look_unlike(self, confidence: np.ndarray, strangeness: np.ndarray) -> bool:
        """Whether these images, as a whole, are drawn otherwise than the fitting ones."""
        found = {"confidence": confidence, "strangeness": strangeness}
        tests = (
            ks_2samp(values, self.fitting[name], method="asymp") for name, values in found.items()
        )
        return any(one.pvalue < DRIFT_P_VALUE and one.statistic > DRIFT_SIZE for one in tests)

    def statements(self) -> list[str]:
        """What is accepted, and then the guarantees."""
        cut = "Nothing is accepted or sent to review: that needs bmc-fit --max-error."
        if self.least_confidence is not None:
            cut = f"Accepted: a confidence of at least {self.least_confidence:.4g}, unless unknown."
        return [cut, *self.guarantees()]

    def guarantees(self) -> list[str]:
        """In words. The last sentence is the condition of all the others."""
        goals, found = self.goals, []
        if goals.max_error:
            found.append(
                f"With probability {goals.probability:g}, at most {100 * goals.max_error:g}% of "
                "accepted images are misclassified."
            )
        if goals.coverage:
            found.append(
                f"On average, at least {100 * goals.coverage:g}% of sets hold the true class."
            )
        found.append(
            f"On average, at most {100 * goals.false_alarms:g}% of images are called unknown."
        )
        return [*found, "This holds only for images like the fitting ones."]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Rules":
        try:
            parts = {"goals": Goals(**content["goals"])}
            return cls(**{**content, **parts, "strangeness": Strangeness(**content["strangeness"])})
        except (KeyError, TypeError, ValueError, BmcError) as error:
            raise BmcError(f"The file's rules are damaged ({error}). Fit anew.") from error


@dataclass(frozen=True)
class Sample:
    """Labelled images in a random order, down to a few numbers each. Each array is [N]."""

    measure: Strangeness
    is_reference: np.ndarray
    confidence: np.ndarray
    strangeness: np.ndarray
    correct: np.ndarray
    log_prob_of_truth: np.ndarray

    @staticmethod
    def references(count: int) -> int:
        """How many of that many images are references: the first ones."""
        return min(max(int(count * REFERENCE_SHARE), FEWEST_REFERENCES), MOST_REFERENCES)

    @staticmethod
    def numbers(
        measure: Strangeness, prediction: Prediction, confidence: np.ndarray, truth: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The last four fields, for some of the images."""
        return {
            "confidence": confidence,
            "strangeness": measure(prediction),
            "correct": prediction.label == truth,
            "log_prob_of_truth": prediction.log_probs[np.arange(len(truth)), truth].clip(LOWEST),
        }

    @classmethod
    def of(cls, prediction: Prediction, confidence: np.ndarray, truth: np.ndarray) -> "Sample":
        """From images that are in memory."""
        first = np.arange(len(truth)) < cls.references(len(truth))
        measure = Strangeness.fit(prediction.take(first))
        return cls(measure, first, **cls.numbers(measure, prediction, confidence, truth))


def _sets(prediction: Prediction, least_log_prob: float) -> list[list[int]]:
    """The predicted class is always a member, so that no set is empty."""
    log_probs = prediction.log_probs.clip(LOWEST)
    log_probs[np.arange(len(log_probs)), prediction.label] = np.inf
    sizes = (log_probs >= least_log_prob).sum(axis=1)
    ranked = np.argsort(-log_probs, axis=1, kind="stable")
    return [classes[:size].tolist() for classes, size in zip(ranked, sizes, strict=True)]


def _threshold(goals: Goals, sample: Sample, rows: np.ndarray) -> float:
    assert goals.max_error
    confidence, correct = sample.confidence[rows], sample.correct[rows]
    thresholds = acceptance.candidates(sample.confidence[sample.is_reference])
    arguments = thresholds, confidence, correct, goals.max_error, goals.probability
    if (found := acceptance.threshold(*arguments)) is not None:
        return found
    count = len(sample.confidence)
    if needed := acceptance.images_needed(*arguments):
        in_all = _in_all(needed / (1 - goals.false_alarms))
        advice = f"At the error rates seen, it needs about {float(f'{in_all:.2g}'):,.0f}."
    else:
        advice = "At the error rates seen, no number would: even confident images are often wrong."
    raise BmcError(
        f"{count:,} labelled images cannot prove {goals.bound}. {advice} "
        "A looser goal needs fewer, but each goal tried on the same images adds to the risk that "
        "the bound fails."
    )


def _in_all(testing: float) -> int:
    """Images that leave this many beside the references."""
    references = math.ceil(testing * REFERENCE_SHARE / (1 - REFERENCE_SHARE))
    return math.ceil(testing) + min(max(references, FEWEST_REFERENCES), MOST_REFERENCES)
