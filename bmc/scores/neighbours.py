"""Nearest neighbours in feature space (Sun et al., 2022). The fit needs no labels."""

import numpy as np

from bmc.prediction import Prediction
from bmc.scores.base import score

IMAGES_PER_NEIGHBOUR = 1000
"""k grows with the fitting images, as with Sun et al.: 50 for CIFAR's 50,000."""
_SIMILARITIES_AT_ONCE = 2**22


def unit_features(prediction: Prediction, _: object = None) -> np.ndarray:
    features = prediction["features"].astype(np.float32, copy=False)
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return features / np.maximum(lengths, np.finfo(np.float32).tiny)


def neighbour_distances(features: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """[N] from each row of `features` to the k-th nearest of `others`. All have length 1."""
    step = max(1, _SIMILARITIES_AT_ONCE // len(others))
    cosines = np.empty(len(features))
    for start in range(0, len(features), step):
        similarities = features[start : start + step] @ others.T
        similarities.partition(-k, axis=1)
        cosines[start : start + step] = similarities[:, -k]
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))


@score(needs=["features"], methods=["vanilla"], fit=unit_features, title="kNN")
def knn(prediction: Prediction, fitting: np.ndarray) -> np.ndarray:
    """Minus the distance to the k-th nearest fitting image, with features of length 1."""
    k = max(1, round(len(fitting) / IMAGES_PER_NEIGHBOUR))
    return -neighbour_distances(unit_features(prediction), fitting, k)
