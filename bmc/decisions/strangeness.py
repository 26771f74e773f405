"""How unlike some reference images an image is. It needs no labels."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.neighbours import neighbour_distances, unit_features

WEIGHTS = {"doubt": 1.0, "distance": 1.0, "roughness": 0.5}
"""Noise and blank frames are far out in roughness, so it needs few of the false alarms."""


@dataclass(frozen=True)
class Strangeness:
    """The largest of three signs, each scaled so that 0 is typical and 1 is a reference's top tenth:
    low confidence, the distance to the nearest reference in feature space, and pixels that are
    much rougher or smoother. A method without features or roughness has only the first."""

    scales: Mapping[str, tuple[float, float]]
    """By sign, the references' median and their 90th percentile."""
    typical_roughness: float
    features: str
    """The references', as base64 of a signed byte each."""

    @classmethod
    def fit(cls, references: Prediction, confidence: np.ndarray) -> "Strangeness":
        features, typical = "", 0.0
        if references.has("features"):
            unit = unit_features(references)
            levels = np.rint(127 * unit / np.abs(unit).max(axis=1, keepdims=True).clip(1e-9))
            features = base64.b64encode(levels.astype(np.int8).tobytes()).decode()
        if references.has("roughness"):
            typical = float(np.median(_log_roughness(references)))
        # A reference's nearest neighbour is itself, so its second stands in.
        signs = cls({}, typical, features)._signs(references, confidence, neighbour=2)
        scales = {name: tuple(np.quantile(one, [0.5, 0.9]).tolist()) for name, one in signs.items()}
        return cls(scales, typical, features)

    def __call__(self, prediction: Prediction, confidence: np.ndarray) -> np.ndarray:
        signs = self._signs(prediction, confidence, neighbour=1)
        scaled = [
            WEIGHTS[name] * (signs[name] - median) / max(high - median, 1e-6)
            for name, (median, high) in self.scales.items()
        ]
        return np.max(scaled, axis=0)

    def _signs(
        self, prediction: Prediction, confidence: np.ndarray, neighbour: int
    ) -> dict[str, np.ndarray]:
        signs = {"doubt": -confidence}
        if self.features:
            features = unit_features(prediction)
            levels = np.frombuffer(base64.b64decode(self.features), np.int8)
            references = levels.reshape(-1, features.shape[1]).astype(np.float32)
            references /= np.linalg.norm(references, axis=1, keepdims=True).clip(1)
            signs["distance"] = neighbour_distances(features, references, neighbour)
        if prediction.has("roughness"):
            signs["roughness"] = np.abs(_log_roughness(prediction) - self.typical_roughness)
        return signs


def _log_roughness(prediction: Prediction) -> np.ndarray:
    return np.log(prediction["roughness"].astype(np.float64) + 1e-5)
