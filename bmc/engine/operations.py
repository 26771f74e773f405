"""Operations on reached pixels alone, in plain PyTorch, for any device.

An operation is bound once to a block of variants, which builds its index tables. What is left
is a list of steps that only move and multiply numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from bmc.engine.layers import Convolution, Linear, as_map, as_rows
from bmc.engine.regions import PADDING, Layout, Region

Step = Callable[[], object]
Taps = tuple[Tensor, Tensor]

GPU_CHUNK_BYTES = 256 << 20
# A CPU works through rows in chunks. These bound a chunk's size, for each thread.
CHUNK_PRODUCTS = 40_000_000  # multiplications to aim for, to hide the 40 µs of a oneDNN call
CHUNK_BYTES = 3 << 20  # at most, so that gathered values are still in cache when read
FEWEST_ROWS = 256  # with fewer, reading the weights takes longer than multiplying by them


class Source(NamedTuple):
    layout: Layout
    aligned: bool
    """Its reached pixels are the target's, so that they can be read in place."""

    def table(self, target: Layout) -> Tensor:
        """[R] the rows that hold this input's values at the target's pixels."""
        return self.layout.table(target.pixels).flatten()

    def reader(self, target: Layout) -> Callable[[slice], Tensor]:
        if self.aligned:
            return self.layout.rows.__getitem__
        buffer, table = self.layout.buffer, self.table(target)
        return lambda chunk: buffer.index_select(0, table[chunk])


def cpu_chunk(bytes_each: int, products_each: int, fewest: int) -> int:
    """How many rows or tiles to take at once."""
    wanted = min(CHUNK_BYTES // bytes_each, CHUNK_PRODUCTS // products_each)
    return max(fewest, wanted) * torch.get_num_threads()


def chunks(rows: Tensor, values_per_row: int, products_per_row: int = 1) -> list[slice]:
    """Near-equal slices. Their length is rounded, since oneDNN compiles a kernel for each shape."""
    size = values_per_row * rows.element_size()
    most = (
        cpu_chunk(size, products_per_row, FEWEST_ROWS) if rows.is_cpu else GPU_CHUNK_BYTES // size
    )
    length = 64 * math.ceil(len(rows) / math.ceil(len(rows) / most) / 64)
    return [slice(start, start + length) for start in range(0, len(rows), length)]


class Operation(ABC):
    taps: Taps | None = None
    """The window through which it reads its first input; the others it reads pixel by pixel."""

    def region(self, sources: Sequence[Region]) -> Region:
        region = sources[0].through(*self.taps) if self.taps else sources[0]
        for other in sources[1:]:
            region |= other
        return region

    def window_table(self, source: Source, target: Layout) -> Tensor:
        """[R, window height, window width]"""
        pixels = target.pixels.windows(*self.taps) if self.taps else target.pixels
        return source.layout.table(pixels)

    @abstractmethod
    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]: ...


class PerPixel(Operation):
    """Any function that looks at one pixel at a time. It is given them as a map of one row."""

    def __init__(self, function: Callable[..., Tensor], values: int, products: int) -> None:
        """`values` is the most that it holds for a pixel, and `products` what it multiplies."""
        self.function, self.values, self.products = function, values, products

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        readers, rows = [source.reader(target) for source in sources], target.rows

        def step(chunk: slice) -> None:
            rows[chunk] = as_rows(self.function(*(as_map(read(chunk)) for read in readers)))

        # An input, an output and a temporary are alive at once.
        return [partial(step, chunk) for chunk in chunks(rows, 3 * self.values, self.products or 1)]


class Resampling(Operation):
    """Padding and slicing: each output pixel is one input pixel, or `fill`."""

    def __init__(self, taps: Taps, fill: float = 0.0) -> None:
        self.taps, self.fill = taps, fill

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        table = self.window_table(sources[0], target).flatten()
        buffer = sources[0].layout.buffer
        steps: list[Step] = [partial(torch.index_select, buffer, 0, table, out=target.rows)]
        if self.fill:
            steps.append(partial(target.rows.masked_fill_, table[:, None] == 0, self.fill))
        return steps


class Pooling(Operation):
    """The maximum of each window or, given `divisors` [height, width], its mean."""

    def __init__(self, taps: Taps, divisors: Tensor | None = None) -> None:
        if divisors is None:  # a padded tap repeats a real one, which cannot change a maximum
            y, x = (axis.where(axis != PADDING, axis.amax(1, keepdim=True)) for axis in taps)
            taps = y, x
        self.taps, self.divisors = taps, divisors

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        buffer, rows = sources[0].layout.buffer, target.rows
        table = self.window_table(sources[0], target).flatten(1)
        reduce = torch.amax if self.divisors is None else torch.sum

        def step(taps_first: Tensor, into: Tensor) -> None:
            reduce(buffer.index_select(0, taps_first).view(-1, *into.shape), 0, out=into)

        steps: list[Step] = [
            partial(step, table[chunk].T.flatten(), rows[chunk])
            for chunk in chunks(rows, table.shape[1] * rows.shape[1])
        ]
        if self.divisors is not None:
            _, ys, xs = target.pixels
            steps.append(partial(rows.div_, self.divisors.to(rows.device)[ys, xs]))
        return steps


class GatheredConvolution(Operation):
    """Each output's window is gathered into a row, and one matrix product does the rest."""

    def __init__(self, layer: Convolution, taps: Taps | None, has_residual: bool) -> None:
        self.layer, self.taps, self.has_residual = layer, taps, has_residual
        self.grouped, self.products_per_row = layer.groups > 1, layer.weight.numel()

    @cached_property  # so that one that never runs costs no memory
    def product(self) -> Linear | Convolution:
        layer, weight = self.layer, self.layer.weight.to_dense()
        bias, activation = layer.bias, layer.activation
        if self.grouped:  # the windows lie side by side in one strip
            stride = (1, weight.shape[3])
            return Convolution(weight, bias, stride, groups=layer.groups, activation=activation)
        matrix = weight.permute(0, 2, 3, 1).flatten(1)
        if self.has_residual:  # only oneDNN's convolution can add into its output
            return Convolution(matrix[:, :, None, None], bias, activation=activation)
        return Linear(matrix, bias, activation, weight.dtype)

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        source, rows, product = sources[0], target.rows, self.product
        buffer = source.layout.buffer
        table = None if source.aligned else self.window_table(source, target)
        height, width = (1, 1) if table is None else table.shape[1:]
        residual = sources[1].layout.buffer if sources[1:] else None
        residual_table = sources[1].table(target) if sources[1:] else None

        def bound(chunk: slice) -> Step:
            into, in_place, wanted = rows[chunk], source.layout.rows[chunk], None
            if table is not None:
                wanted = (table[chunk].transpose(0, 1) if self.grouped else table[chunk]).flatten()

            def step() -> None:
                windows = in_place if wanted is None else buffer.index_select(0, wanted)
                if isinstance(product, Linear):
                    into.copy_(product(windows.view(len(into), -1)))
                    return
                strip = (
                    as_map(windows, height) if self.grouped else as_map(windows.view(len(into), -1))
                )
                if residual is None or residual_table is None:
                    into.copy_(as_rows(product(strip)))
                else:
                    torch.index_select(residual, 0, residual_table[chunk], out=into)
                    product(strip, as_map(into), in_place=True)

            return step

        values = height * width * buffer.shape[1] + rows.shape[1]
        return [bound(chunk) for chunk in chunks(rows, values, self.products_per_row)]
