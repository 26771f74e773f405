"""Scores of each image's distribution: log-probabilities [N, classes] in, [N] out."""

import numpy as np
from numpy.typing import ArrayLike

from bmc.errors import BmcError
from bmc.metrics.arrays import ROUNDING


def brier(log_probs: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Squared distance from the one-hot label, summed over the classes."""
    error = np.exp(_checked(log_probs))
    error[_true_class(error, labels)] -= 1
    return np.einsum("nk,nk->n", error, error, dtype=np.float64)


def nll(log_probs: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Negative log-likelihood of the label."""
    log_probs = _checked(log_probs)
    return 0.0 - log_probs[_true_class(log_probs, labels)].astype(np.float64)


def entropy(log_probs: ArrayLike) -> np.ndarray:
    """In nats."""
    log_probs = _checked(log_probs)
    finite = np.maximum(log_probs, np.finfo(log_probs.dtype).min)  # 0·log 0 is 0
    return np.abs(np.einsum("nk,nk->n", np.exp(finite), finite, dtype=np.float64))


def _checked(log_probs: ArrayLike) -> np.ndarray:
    array = np.asarray(log_probs)
    if array.ndim != 2:
        raise BmcError(f"log_probs must have shape [images, classes], not {array.shape}")
    if not array.max(initial=0) <= ROUNDING:
        raise BmcError("log_probs must be logarithms of probabilities, so none above 0 or NaN")
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _true_class(table: np.ndarray, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    images, classes = table.shape
    labels = np.asarray(labels)
    if labels.shape != (images,):
        raise BmcError(f"labels has shape {labels.shape} for {images} images")
    if not np.isin(labels, np.arange(classes)).all():
        raise BmcError(f"labels must be class indices from 0 to {classes - 1}")
    return np.arange(images), labels.astype(np.intp)
