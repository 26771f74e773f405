"""What every convolution's kernel does last: the residual sum and the activation."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from bmc.engine.kernels.sizes import CURVE_NAMES, LINE
from bmc.engine.kernels.vectors import (
    clamped,
    element,
    inlined,
    load,
    polynomial,
    split_power_of_two,
    store,
)

_SILU, _GELU, _HARDSWISH = map(CURVE_NAMES.index, ("silu", "gelu", "hardswish"))
_FAR = 6.0  # beyond this, GELU is ReLU to float32's precision


def _fitted_tail() -> np.ndarray:
    """log₂ of the normal distribution's tail from 0 to _FAR, fitted so that GELU errs least."""
    places = np.linspace(0, _FAR, 500)
    tail = np.array([math.erfc(place / math.sqrt(2)) / 2 for place in places])
    return Polynomial.fit(places, np.log2(tail), 6, w=tail * (places + 0.1)).convert().coef


# Both are good to 1e-7.
_exp2_near_0 = polynomial(
    Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=Polynomial).coef
)
_log2_of_tail = polynomial(_fitted_tail())


@inlined
def _exp2(values: Any) -> Any:
    power, rest = split_power_of_two(values)
    return power * _exp2_near_0(rest)


@inlined
def _curved(values: Any, curve: int) -> Any:
    if curve == _HARDSWISH:
        return values * clamped(values * (1 / 6) + 0.5, 0, 1)
    if curve != _GELU:  # SiLU or the sigmoid
        values = clamped(values, -40, math.inf)  # as good as 0, and far from slow subnormals
        divisor = 1 + _exp2(clamped(values * -math.log2(math.e), -60, math.inf))
        return values / divisor if curve == _SILU else 1 / divisor
    minus_size = clamped(values, -_FAR, 0) + clamped(values * -1, -_FAR, 0)
    return clamped(values, 0, math.inf) + minus_size * _exp2(_log2_of_tail(minus_size * -1))


@inlined
def finish(total: Any, row: int, channel: int, ending: Any) -> None:
    """Add the residual to one cache line of sums, activate them, and store them in the target."""
    target, residual, residual_table, low, high, curve = ending
    outputs = target.shape[1]
    if len(residual_table):
        total += load(residual, element(residual_table, row) * outputs + channel, LINE)
    total = clamped(total, low, high) if curve < 0 else _curved(total, curve)
    store(target, row * outputs + channel, total)
