"""A matrix product over gathered rows that does no work for their zeros."""

from typing import Any

import numpy as np

from bmc.engine.kernels.ending import finish
from bmc.engine.kernels.sizes import LINE
from bmc.engine.kernels.sizes import SKIPPING_COLUMNS as COLUMNS
from bmc.engine.kernels.sizes import SKIPPING_DEPTH as DEPTH
from bmc.engine.kernels.vectors import (
    element,
    kernel,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    scratch,
    store,
)

ROWS = 96  # that share one reading of the weights
_LINES_A_ROW = -(-DEPTH * COLUMNS // (LINE * ROWS))  # of the next weights, which each row fetches


@kernel
def convolve(
    first: int,
    last: int,
    source: np.ndarray,  # [*, inputs]
    table: np.ndarray,  # [rows, taps], negative for padding
    weight: np.ndarray,  # [taps, inputs / DEPTH, outputs / COLUMNS, DEPTH, COLUMNS]
    bias: np.ndarray,
    ending: Any,
) -> None:
    """Compute the rows from `first` to `last`."""
    inputs, panels = source.shape[1], len(bias) // COLUMNS
    values, nonzero = scratch(ROWS * DEPTH), np.empty(ROWS, np.int64)
    totals = scratch(panels * ROWS * COLUMNS)
    for start in range(first, last, ROWS):
        rows = min(ROWS, last - start)
        for panel in range(panels):
            for row in range(rows):
                store(totals, (panel * ROWS + row) * COLUMNS, load(bias, panel * COLUMNS, COLUMNS))
        block = 0  # where the current DEPTH × COLUMNS weights start
        for tap in range(table.shape[1]):
            for channel in range(0, inputs, DEPTH):
                for row in range(rows):
                    origin, bits = table[start + row, tap] * inputs, 0
                    for at in range(0, min(DEPTH, inputs - channel) if origin >= 0 else 0, LINE):
                        line = load(source, origin + channel + at, LINE)
                        prefetch(source, origin + channel + at + DEPTH)
                        store(values, row * DEPTH + at, line)
                        bits |= nonzero_bits(line) << at
                    nonzero[row] = bits
                for panel in range(panels):
                    for row in range(rows):
                        for ahead in range(_LINES_A_ROW):
                            place = DEPTH * COLUMNS + (row * _LINES_A_ROW + ahead) * LINE
                            prefetch(weight, block + place)
                        total = load(totals, (panel * ROWS + row) * COLUMNS, COLUMNS)
                        bits = element(nonzero, row)
                        while bits:
                            at = lowest_bit(bits)
                            bits &= bits - 1
                            weights = load(weight, block + at * COLUMNS, COLUMNS)
                            total += element(values, row * DEPTH + at) * weights
                        store(totals, (panel * ROWS + row) * COLUMNS, total)
                    block += DEPTH * COLUMNS
        for row in range(rows):
            for panel in range(panels):
                for at in range(0, COLUMNS, LINE):
                    line = load(totals, (panel * ROWS + row) * COLUMNS + at, LINE)
                    finish(line, start + row, panel * COLUMNS + at, ending)
