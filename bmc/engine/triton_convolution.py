"""A convolution on a GPU as one kernel, which gathers its rows inside the matrix product."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bmc.engine.layers import Convolution
from bmc.engine.operations import Operation, Source, Step, Taps
from bmc.engine.regions import Layout


@triton.jit(do_not_specialize=["rows", "taps", "has_residual"])
def gather_matmul(
    source: tl.tensor,  # [*, inputs]
    table: tl.tensor,  # [taps, rows]
    weight: tl.tensor,  # [outputs, taps, inputs]
    bias: tl.tensor,
    residual: tl.tensor,  # [*, outputs]
    residual_table: tl.tensor,  # [rows]
    target: tl.tensor,  # [rows, outputs]
    rows: tl.int32,
    taps: tl.int32,
    inputs: tl.int32,
    outputs: tl.int32,
    has_residual: tl.int32,
    low: tl.float32,
    high: tl.float32,
    ONE_TAP: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    # Neighbouring programs share their rows, which then come from the L2 cache.
    across = (outputs + COLUMNS - 1) // COLUMNS
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    real_row = tl.minimum(row, rows - 1)
    weights = weight + tl.minimum(column, outputs - 1)[None, :] * (taps * inputs)

    total = tl.full((ROWS, COLUMNS), 0.0, tl.float32)
    slices = (inputs + DEPTH - 1) // DEPTH
    first = tl.load(table + real_row)
    for step in range(taps * slices):
        tap = 0 if ONE_TAP else step // slices
        origin = first if ONE_TAP else tl.load(table + tap * rows + real_row)
        channel = (step - tap * slices) * DEPTH + tl.arange(0, DEPTH)
        values = source + origin.to(tl.int64)[:, None] * inputs + channel[None, :]
        total = tl.dot(
            tl.load(values, channel[None, :] < inputs, 0.0),
            tl.load(weights + tap * inputs + channel[:, None], channel[:, None] < inputs, 0.0),
            total,
            input_precision=PRECISION,
        )

    inside = (row < rows)[:, None] & (column < outputs)[None, :]
    total += tl.load(bias + column, column < outputs).to(tl.float32)[None, :]
    if has_residual:
        shortcut = tl.load(residual_table + real_row).to(tl.int64)[:, None] * outputs
        total += tl.load(residual + shortcut + column[None, :], inside).to(tl.float32)
    # Comparisons let the NaN of an overflow through, where `maximum` would hide it.
    total = tl.where(total < low, low, tl.where(total > high, high, total))
    if PRECISION == "tf32":
        rounded = (total.to(tl.int32, bitcast=True) + 0x1000) & -0x2000  # as in `nearest_tf32`
        total = tl.where(total == total, rounded.to(tl.float32, bitcast=True), total)
    places = target + row.to(tl.int64)[:, None] * outputs + column[None, :]
    tl.store(places, total.to(target.dtype.element_ty), inside)


def nearest_tf32(values: Tensor) -> Tensor:
    """Tensor cores cut off the low 13 bits, and that bias towards 0 would add up over layers."""
    return ((values.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)


class Tiling(NamedTuple):
    ROWS: int
    COLUMNS: int
    DEPTH: int
    num_warps: int
    num_stages: int
    enable_fp_fusion: bool = True
    """Given, since Triton's default changes between releases."""


def tiling(inputs: int, outputs: int, taps: int, element_size: int) -> Tiling:
    """Few distinct tilings, because each costs a compilation."""
    depth = min(max(16, triton.next_power_of_2(inputs)), 128 // element_size)
    columns = min(max(16, triton.next_power_of_2(outputs)), 128)
    # With several taps, a step loads row numbers and then the rows. Triton shares the stages out
    # between those two loads, so it takes five to prefetch as far as three do with one tap.
    return Tiling(128, columns, depth, 8 if columns == 128 else 4, 3 if taps == 1 else 5)


class TritonConvolution(Operation):
    def __init__(self, layer: Convolution, taps: Taps | None, tf32: bool) -> None:
        self.taps, self.bias, self.clamp = taps, layer.bias, layer.clamp
        self.precision = "tf32" if tf32 else "ieee"
        weight = layer.weight.permute(0, 2, 3, 1).flatten(1, 2).contiguous()
        self.weight = nearest_tf32(weight) if tf32 else weight

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        outputs, taps, inputs = self.weight.shape
        table = self.window_table(sources[0], target).flatten(1).T.contiguous()
        residual_table = sources[1].table(target) if sources[1:] else table
        rows = len(target.rows)
        tiles = tiling(inputs, outputs, taps, self.weight.element_size())
        programs = triton.cdiv(rows, tiles.ROWS) * triton.cdiv(outputs, tiles.COLUMNS)
        launch: Any = gather_matmul[(programs,)]
        arguments = (
            *(sources[0].layout.buffer, table, self.weight, self.bias),
            *(sources[-1].layout.buffer, residual_table, target.rows),
            *(rows, taps, inputs, outputs, len(sources) - 1, *map(float, self.clamp)),
        )
        options = {"ONE_TAP": taps == 1, "PRECISION": self.precision, **tiles._asdict()}
        return [lambda: launch(*arguments, **options)]
