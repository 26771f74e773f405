"""How unlike some reference images an image is. It needs no labels."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.neighbours import neighbour_distances, unit_features
from bmc.scores.statistics import statistics

OUTPUTS = ("features", "roughness")
"""What it reads, if the method gives it."""
WEIGHTS = {"doubt": 1.0, "features": 1.0, "roughness": 0.5}
"""Noise and blank frames are far out in roughness, so it needs few of the false alarms."""


@dataclass(frozen=True)
class Strangeness:
    """The largest of three signs: a class whose logit barely rises above the others' mean, the
    distance to the nearest reference in feature space, and pixels that are much rougher or
    smoother. Each is scaled so that the references' median is 0 and their 90th percentile 1.
    A method may lack the last two. Confidence is no sign: its long tail would hide the others."""

    scales: Mapping[str, Sequence[float]]
    """By sign, the references' median and their 90th percentile."""
    typical_roughness: float | None
    features: Sequence[str]
    """Each reference's, as base64 of one signed byte a number."""

    def __post_init__(self) -> None:
        signs = {"doubt", *self.needs}
        if set(self.scales) != signs or not np.isfinite(list(self.scales.values())).all():
            raise ValueError(f"the scales are not those of {', '.join(sorted(signs))}")
        self.unit_references  # noqa: B018 (refuses damaged text now)

    @classmethod
    def fit(cls, references: Prediction) -> "Strangeness":
        features, typical = [], None
        if references.has("features"):
            unit = unit_features(references)
            levels = np.rint(127 * unit / np.abs(unit).max(axis=1, keepdims=True).clip(1e-9))
            features = [base64.b64encode(row.tobytes()).decode() for row in levels.astype(np.int8)]
        if references.has("roughness"):
            typical = float(np.median(_log_roughness(references)))
        # A reference's nearest neighbour is itself, so its second stands in.
        signs = _signs(references, _decoded(features), typical, neighbour=2)
        scales = {name: np.quantile(one, [0.5, 0.9]).tolist() for name, one in signs.items()}
        return cls(scales, typical, features)

    @property
    def needs(self) -> tuple[str, ...]:
        """Those of `OUTPUTS` that the references had."""
        had = bool(self.features), self.typical_roughness is not None
        return tuple(name for name, present in zip(OUTPUTS, had, strict=True) if present)

    @cached_property
    def unit_references(self) -> np.ndarray | None:
        return _decoded(self.features)

    def __call__(self, prediction: Prediction) -> np.ndarray:
        signs = _signs(prediction, self.unit_references, self.typical_roughness)
        scaled = [
            WEIGHTS[name] * (signs[name] - median) / max(high - median, 1e-6)
            for name, (median, high) in self.scales.items()
        ]
        return np.max(scaled, axis=0)


def _decoded(features: Sequence[str]) -> np.ndarray | None:
    if not features:
        return None
    levels = np.array([np.frombuffer(base64.b64decode(row), np.int8) for row in features], "f4")
    return levels / np.linalg.norm(levels, axis=1, keepdims=True).clip(1)


def _signs(
    prediction: Prediction,
    references: np.ndarray | None,
    typical_roughness: float | None,
    neighbour: int = 1,
) -> dict[str, np.ndarray]:
    signs = {"doubt": -statistics(prediction)["height"]}
    if references is not None:
        signs["features"] = neighbour_distances(unit_features(prediction), references, neighbour)
    if typical_roughness is not None:
        signs["roughness"] = np.abs(_log_roughness(prediction) - typical_roughness)
    return signs


def _log_roughness(prediction: Prediction) -> np.ndarray:
    return np.log(prediction["roughness"].astype(np.float64) + 1e-5)
