"""How often each image counts, and the one weighted sum that every metric is made of."""

__lazy_modules__ = ["scipy.sparse"]

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from bmc.errors import BmcError

DENSE_FACTOR = 2
"""A dense product is the quicker up to this many cells for each that is filled."""


class BySource(NamedTuple):
    """Weights that images share with their corrupted copies, and so hold once."""

    draws: np.ndarray
    """[sources, resamples] floats."""
    sources: np.ndarray
    """[N] each image's row of `draws`."""


Weights = BySource | np.ndarray | None
"""An array is [..., N] whole numbers. None counts every image once."""


def sums_by_bin(values: np.ndarray, index: np.ndarray, bins: int, weights: Weights) -> np.ndarray:
    """[..., bins] the weighted sum of the [N] `values` whose `index` is that bin."""
    if weights is None:
        return np.bincount(index, values, bins).astype(np.float64)  # also of no images
    if isinstance(weights, BySource):
        draws, sources = weights
        by_source = coo_array((values.astype(draws.dtype), (index, sources)), (bins, len(draws)))
        is_small = bins * len(draws) <= DENSE_FACTOR * len(values)
        return (
            ((by_source.toarray() if is_small else by_source) @ draws)
            .reshape(bins, draws.shape[1])
            .T
        )
    if weights.shape[-1] != len(values) or weights.dtype.kind not in "iu":
        raise BmcError(
            f"weights must be whole numbers, in one column for each of {len(values)} images"
        )
    rows = BySource(np.atleast_2d(weights).T.astype(np.float64), np.arange(len(values)))
    return sums_by_bin(values, index, bins, rows).reshape(*weights.shape[:-1], bins)


def total(values: np.ndarray, weights: Weights) -> np.ndarray:
    """[...] the weighted sum of [N] `values`."""
    return sums_by_bin(values, np.zeros(len(values), dtype=np.intp), 1, weights)[..., 0]
