"""The three steps of Winograd's convolution: spread each tile, multiply, and collect.

Between the steps, channel c of value v of tile t lies at t · strides[0] + v · strides[1] + c.
"""

from typing import Any

import numpy as np

from bmc.engine.kernels.dense import multiply
from bmc.engine.kernels.ending import finish
from bmc.engine.kernels.sizes import DENSE_COLUMNS as COLUMNS
from bmc.engine.kernels.sizes import DENSE_ROWS as ROWS
from bmc.engine.kernels.sizes import LINE, SIDE, SPAN
from bmc.engine.kernels.toom_cook import transforms
from bmc.engine.kernels.vectors import (
    element,
    inlined,
    kernel,
    load,
    load_row,
    multiplying,
    scratch,
    store,
    zeros,
)

_spread_line, _collect_line = multiplying(transforms().inputs), multiplying(transforms().outputs)


@inlined
def _six(array: np.ndarray, place: int, stride: int) -> Any:
    return (
        load(array, place, LINE),
        load(array, place + stride, LINE),
        load(array, place + 2 * stride, LINE),
        load(array, place + 3 * stride, LINE),
        load(array, place + 4 * stride, LINE),
        load(array, place + 5 * stride, LINE),
    )


@kernel
def spread(source: np.ndarray, table: np.ndarray, values: np.ndarray, strides: Any) -> None:
    """Bᵀ·d·B for the rows in `table` [tiles, SPAN²], which is negative for padding."""
    inputs, half = source.shape[1], scratch(SPAN * SPAN * LINE)
    for tile in range(len(table)):
        for channel in range(0, inputs, LINE):
            for y in range(SPAN):
                for x in range(SPAN):
                    row = element(table, (tile * SPAN + y) * SPAN + x)
                    store(half, (y * SPAN + x) * LINE, load_row(source, row, channel, LINE))
                lines = _spread_line(_six(half, y * SPAN * LINE, LINE))
                for x in range(SPAN):
                    store(half, (y * SPAN + x) * LINE, lines[x])
            for x in range(SPAN):
                lines = _spread_line(_six(half, x * LINE, SPAN * LINE))
                place = tile * strides[0] + x * strides[1] + channel
                for y in range(SPAN):
                    store(values, place + y * SPAN * strides[1], lines[y])


@kernel
def collect(
    products: np.ndarray, strides: Any, places: np.ndarray, bias: np.ndarray, ending: Any
) -> None:
    """Aᵀ·m·A + bias into the rows in `places` [tiles, SIDE²], which is negative for overhang."""
    half = scratch(SIDE * SPAN * LINE)
    for tile in range(len(places)):
        for channel in range(0, len(bias), LINE):
            for x in range(SPAN):
                place = tile * strides[0] + x * strides[1] + channel
                lines = _collect_line(_six(products, place, SPAN * strides[1]))
                for y in range(SIDE):
                    store(half, (y * SPAN + x) * LINE, lines[y])
            for y in range(SIDE):
                lines = _collect_line(_six(half, y * SPAN * LINE, LINE))
                for x in range(SIDE):
                    row = element(places, (tile * SIDE + y) * SIDE + x)
                    if row >= 0:
                        finish(lines[x] + load(bias, channel, LINE), row, channel, ending)


@kernel
def convolve(
    first: int,
    last: int,
    source: np.ndarray,  # [*, inputs]
    table: np.ndarray,
    places: np.ndarray,
    weight: np.ndarray,  # [SPAN², outputs / COLUMNS, inputs, COLUMNS]
    bias: np.ndarray,
    chunk: int,  # tiles at a time, a multiple of ROWS
    ending: Any,
) -> None:
    """All three steps for the tiles from `first` to `last`, in float32."""
    inputs, outputs = source.shape[1], len(bias)
    # The extra cache lines keep rows that are used together from evicting each other.
    ins = inputs + LINE, chunk * (inputs + LINE) + LINE
    outs = outputs + LINE, chunk * (outputs + LINE) + LINE
    values, products = scratch(SPAN * SPAN * ins[1]), scratch(SPAN * SPAN * outs[1])
    for start in range(first, last, chunk):
        tiles = min(chunk, last - start)
        spread(source, table[start : start + tiles], values, ins)
        for value in range(SPAN * SPAN):
            # Whole groups of ROWS are multiplied, and leftovers could be slow subnormal numbers.
            for place in range(tiles * ins[0], -(-tiles // ROWS) * ROWS * ins[0], LINE):
                store(values, value * ins[1] + place, zeros(LINE))
            for column in range(0, outputs, COLUMNS):
                panel = (value * outputs + column) * inputs
                for tile in range(0, tiles, ROWS):
                    at = value * ins[1] + tile * ins[0]
                    totals = multiply(values, at, ins[0], weight, panel, inputs, zeros(COLUMNS))
                    at = value * outs[1] + tile * outs[0] + column
                    for row in range(ROWS):
                        store(products, at + row * outs[0], totals[row])
        collect(products, outs, places[start : start + tiles], bias, ending)
