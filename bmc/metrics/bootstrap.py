"""One resampling mechanism for every metric: by source image, and so paired across methods."""

import hashlib
import pickle
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bmc.errors import BmcError
from bmc.metrics.weights import BySource

RESAMPLES_AT_ONCE = 1024
"""So that memory is bounded."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Bootstrap:
    """Fixed resamples of source images; an image's corrupted copies are drawn along with it.

    A call returns [1 + resamples]: the metric on the data as it is, then on each resample. All
    calls share the resamples, so a difference or a median of such arrays is properly paired:

        resample = Bootstrap(source_ids)
        ours = resample(ece, source_ids, our_confidence, correct, bins=15)
        theirs = resample(ece, source_ids, their_confidence, correct, bins=15)
        value, low, high = interval(ours - theirs)
    """

    def __init__(self, source_ids: Iterable[Any], resamples: int = 1000, seed: int = 0) -> None:
        if resamples < 0:
            raise BmcError(f"resamples must be 0 or more, not {resamples}")
        self._sources = np.array(sorted(set(source_ids)))
        size = len(self._sources)
        generator = np.random.default_rng(seed)
        draws = np.ones((1 + resamples, size), dtype=np.uint8)
        for row in draws[1:]:
            row[:] = np.bincount(generator.integers(size, size=size), minlength=size)
        self._known: dict[tuple, np.ndarray] = {}
        self._blocks = [
            draws[start : start + RESAMPLES_AT_ONCE].T.copy()
            for start in range(0, len(draws), RESAMPLES_AT_ONCE)
        ]

    def __call__(
        self, metric: Callable[..., Any], source_ids: ArrayLike, *arguments: Any, **options: Any
    ) -> np.ndarray:
        """`metric(*arguments, **options)`, where `source_ids` names each image's source."""
        return self.of(source_ids)(metric, *arguments, **options)

    def of(self, source_ids: ArrayLike) -> Callable[..., np.ndarray]:
        """The same call without `source_ids`; quicker for several metrics of the same images."""
        ids = np.asarray(source_ids)
        columns = np.searchsorted(self._sources, ids)
        if (columns == len(self._sources)).any() or (self._sources[columns] != ids).any():
            raise BmcError("Bootstrap must be made from the source ids of every image it resamples")
        used, sources = np.unique(columns, return_inverse=True)

        @lru_cache(maxsize=1)
        def weights(block: int) -> BySource:
            return BySource(self._blocks[block][used].astype(np.float32), sources)

        def resampled(metric: Callable[..., Any], *arguments: Any, **options: Any) -> np.ndarray:
            # Scores of one method share much, such as their accuracy.
            key = metric, hashlib.sha256(pickle.dumps((columns, arguments, options))).digest()
            if key not in self._known:
                blocks = map(weights, range(len(self._blocks)))
                parts = [metric(*arguments, weights=one, **options) for one in blocks]
                values = np.concatenate(parts, dtype=np.float64)
                # Resamples are in float32, with coarse ranks. They move with the exact estimate.
                exact = metric(*arguments, **options)
                self._known[key] = values - values[0] + exact if np.isfinite(exact) else values
            return self._known[key].copy()

        return resampled


def interval(values: np.ndarray, *, centred: bool = True) -> Interval:
    """The estimate and its 95% percentile interval, from an array that `Bootstrap` returned.

    Repeating images inflates ECE, on small sets by more than the interval is wide, so `centred`
    first moves the resamples' median onto the estimate. Undefined resamples are left out.
    """
    value, resampled = float(values[0]), values[1:][np.isfinite(values[1:])]
    if not len(resampled) or not np.isfinite(value):
        return Interval(value, np.nan, np.nan)
    low, median, high = np.percentile(resampled, [2.5, 50, 97.5])
    shift = value - median if centred else 0.0
    return Interval(value, float(low + shift), float(high + shift))
