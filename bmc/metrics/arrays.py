"""Checks of the metrics' arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bmc.errors import BmcError

Value = Any
"""A float, or an array of one float per row of `weights`."""

ROUNDING = 1e-4
"""How far float32 arithmetic may carry a probability past 1."""


def numbers(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != 1:
        raise BmcError(f"{name} must hold one number per image, but has shape {array.shape}")
    if np.isnan(array).any():
        raise BmcError(f"{name} contains NaN")
    return array


def probabilities(values: ArrayLike, name: str) -> np.ndarray:
    array = numbers(values, name)
    if ((array < 0) | (array > 1 + ROUNDING)).any():
        raise BmcError(f"{name} must lie in [0, 1], but spans {array.min():g} to {array.max():g}")
    return np.minimum(array, 1)


def flags(values: ArrayLike, name: str, length: int) -> np.ndarray:
    array = numbers(values, name)
    if len(array) != length:
        raise BmcError(f"{name} has {len(array)} entries for {length} images")
    if ((array != 0) & (array != 1)).any():
        raise BmcError(f"{name} must hold only true and false, or 1 and 0")
    return array


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> Value:
    """0/0 is NaN, quietly: an empty bin or a resample without errors is an ordinary event."""
    with np.errstate(invalid="ignore", divide="ignore"):
        quotient = np.divide(numerator, denominator)
    return quotient if quotient.ndim else float(quotient)
