"""A convolution of each channel on its own, over gathered rows."""

from typing import Any

import numpy as np

from bmc.engine.kernels.ending import finish
from bmc.engine.kernels.sizes import DEPTHWISE_CHANNELS as CHANNELS
from bmc.engine.kernels.sizes import LINE
from bmc.engine.kernels.vectors import element, inlined, kernel, load, load_row, scratch, store

ROWS = 3  # that share one reading of the weights


@inlined
def _read(source: np.ndarray, table: np.ndarray, row: int, tap: int, channel: int) -> Any:
    return load_row(source, element(table, row * table.shape[1] + tap), channel, CHANNELS)


@kernel
def convolve(
    first: int,
    last: int,
    source: np.ndarray,  # [*, channels]
    table: np.ndarray,  # [rows, taps], negative for padding
    weight: np.ndarray,  # [taps, channels]
    bias: np.ndarray,
    ending: Any,
) -> None:
    """Compute the rows from `first` to `last`."""
    channels, taps = len(bias), table.shape[1]
    totals = scratch(ROWS * CHANNELS)
    # Large windows overlap much, so a run of rows finds most of a block's inputs in the cache.
    run = ROWS if taps <= 9 else 16 * ROWS
    for begin in range(first, last, run):
        for block in range(0, channels, CHANNELS):
            channel = min(block, channels - CHANNELS)  # the last block may overlap the one before
            for start in range(begin, min(begin + run, last), ROWS):
                second, third = min(start + 1, last - 1), min(start + 2, last - 1)
                a = b = c = load(bias, channel, CHANNELS)
                for tap in range(taps):
                    weights = load(weight, tap * channels + channel, CHANNELS)
                    a += _read(source, table, start, tap, channel) * weights
                    b += _read(source, table, second, tap, channel) * weights
                    c += _read(source, table, third, tap, channel) * weights
                store(totals, 0, a)
                store(totals, CHANNELS, b)
                store(totals, 2 * CHANNELS, c)
                for row in range(min(ROWS, last - start)):
                    for at in range(0, CHANNELS, LINE):
                        line = load(totals, row * CHANNELS + at, LINE)
                        finish(line, start + row, channel + at, ending)
