"""A matrix product over gathered rows.

Where a count of channels is no multiple of a block, the last block overlaps the one before it.
"""

from typing import Any

import numpy as np

from bmc.engine.kernels.ending import finish
from bmc.engine.kernels.sizes import DENSE_COLUMNS as COLUMNS
from bmc.engine.kernels.sizes import DENSE_ROWS as ROWS
from bmc.engine.kernels.sizes import LINE
from bmc.engine.kernels.vectors import (
    element,
    inlined,
    kernel,
    load,
    load_row,
    prefetch,
    scratch,
    store,
)


@inlined
def multiply(
    values: np.ndarray, at: int, step: int, weight: np.ndarray, panel: int, depth: int, start: Any
) -> Any:
    """`start` + ROWS rows of values, `step` apart, · the [depth, COLUMNS] weights at `panel`."""
    a = b = c = d = e = f = start
    for k in range(depth):
        weights = load(weight, panel + k * COLUMNS, COLUMNS)
        prefetch(weight, panel + (depth + k) * COLUMNS)  # the next panel
        a += element(values, at + k) * weights
        b += element(values, at + step + k) * weights
        c += element(values, at + 2 * step + k) * weights
        d += element(values, at + 3 * step + k) * weights
        e += element(values, at + 4 * step + k) * weights
        f += element(values, at + 5 * step + k) * weights
    return a, b, c, d, e, f


@kernel
def convolve(
    first: int,
    last: int,
    source: np.ndarray,  # [*, inputs]
    table: np.ndarray,  # [rows, taps], negative for padding
    weight: np.ndarray,  # [outputs / COLUMNS, taps · inputs, COLUMNS]
    bias: np.ndarray,
    chunk: int,  # rows at a time, a multiple of ROWS
    ending: Any,
) -> None:
    """Compute the rows from `first` to `last`."""
    inputs, outputs, depth = source.shape[1], len(bias), weight.shape[1]
    step = depth + LINE  # the extra line keeps a group's rows from evicting each other
    values, totals = scratch(chunk * step), scratch(chunk * COLUMNS)
    for start in range(first, last, chunk):
        rows = min(chunk, last - start)
        for row in range(-(-rows // ROWS) * ROWS):
            for tap in range(table.shape[1]):
                origin = table[start + row, tap] if row < rows else -1
                for block in range(0, inputs, LINE):
                    channel = min(block, inputs - LINE)
                    line = load_row(source, origin, channel, LINE)
                    store(values, row * step + tap * inputs + channel, line)
        for block in range(0, outputs, COLUMNS):
            column = min(block, outputs - COLUMNS)
            biases = load(bias, column, COLUMNS)
            for row in range(0, rows, ROWS):
                sums = multiply(values, row * step, step, weight, block * depth, depth, biases)
                for one in range(ROWS):
                    store(totals, (row + one) * COLUMNS, sums[one])
            for row in range(rows):
                for at in range(0, COLUMNS, LINE):
                    line = load(totals, row * COLUMNS + at, LINE)
                    finish(line, start + row, column + at, ending)
