"""What the convolutions with a Numba kernel share. Each runs on reached pixels or on whole maps."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bmc.engine.kernels.sizes import CURVE_NAMES
from bmc.engine.lanes import in_threads
from bmc.engine.layers import CURVES, Clamp, Convolution, as_map, as_rows
from bmc.engine.operations import Operation, Source, Step, Taps
from bmc.engine.regions import Layout, Region

Tables = tuple[np.ndarray, ...]
"""All of one length. The first holds rows of the source, with -1 for padding."""
Ending = tuple[np.ndarray, np.ndarray, np.ndarray, float, float, int]
"""The target, the residual, its row for each of the target's (or none), and the activation."""


def array(values: Tensor) -> np.ndarray:
    """The same memory, as the kernels take it."""
    return (values.view(torch.int16) if values.dtype == torch.bfloat16 else values).numpy()


class CompiledConvolution(Operation):
    """Its weights are packed on first use, so that one that never runs costs no memory."""

    def __init__(self, layer: Convolution, taps: Taps | None, nonzero: float) -> None:
        """`nonzero` is the share of its inputs that are not 0."""
        self.layer, self.taps, self.nonzero = layer, taps, nonzero
        self.outputs, self.inputs = len(layer.weight), layer.weight.shape[1] * layer.groups
        self.bias = layer.bias.float().numpy()
        if isinstance(layer.activation, Clamp):
            self.activation = float(layer.activation.low), float(layer.activation.high), -1
        else:
            self.activation = (
                0.0,
                0.0,
                [CURVES[name] for name in CURVE_NAMES].index(layer.activation),
            )

    @property
    @abstractmethod
    def is_possible(self) -> bool:
        """Whether the kernel can take this layer. It would read outside the arrays of any other."""

    @abstractmethod
    def work(self, region: Region, variants: int) -> float:
        """For one of that many variants, in the time of one multiplication on oneDNN."""

    @abstractmethod
    def compute(
        self, source: np.ndarray, tables: Tables, ending: Ending, first: int, last: int
    ) -> None:
        """Do the work of these entries of the tables."""

    def tables(self, source: Layout, target: Layout) -> Tables:
        return ((self.window_table(Source(source, False), target).flatten(1) - 1).numpy(),)

    def run(self, source: Tensor, tables: Tables, target: Tensor, *residual: Tensor) -> None:
        """`residual` is empty, or its rows and the one of them for each of the target's."""
        rows, table = residual or (target, torch.empty(0, dtype=torch.int32))
        ending = array(target), array(rows), table.numpy(), *self.activation
        compute = partial(self.compute, array(source), tables, ending)
        if source.dtype == torch.float32:
            in_threads(compute, len(tables[0]))
        else:  # its products run on oneDNN, which starts threads of its own
            compute(0, len(tables[0]))

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        source = sources[0].layout
        residual = (sources[1].layout.buffer, sources[1].table(target)) if sources[1:] else ()
        tables = self.tables(source, target)
        return [partial(self.run, source.buffer[1:], tables, target.rows, *residual)]


class OnWholeMaps:
    """Called as the `Convolution` that `operation` was made from."""

    def __init__(self, operation: CompiledConvolution, size: Sequence[int] = ()) -> None:
        """`size` is the input's height and width. A layer that reads by pixel takes any."""
        self.operation, self.size = operation, tuple(size)
        self._largest: tuple[int, Tables] = 0, ()

    def _tables(self, count: int, output_size: Sequence[int]) -> Tables:
        """Those for fewer maps are the start of those for more."""
        most, tables = self._largest  # read once, since another lane may replace them
        if count > most:
            layouts = Layout.whole(count, self.size), Layout.whole(count, output_size)
            most, tables = self._largest = count, self.operation.tables(*layouts)
        return tuple(table[: len(table) // most * count] for table in tables)

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        operation, dtype = self.operation, self.operation.layer.weight.dtype
        count, taps = len(maps), operation.taps
        if maps.shape[1] != operation.inputs or (taps and maps.shape[2:] != self.size):
            raise ValueError(f"the network was prepared for other maps than {list(maps.shape)}")
        size = (len(taps[0]), len(taps[1])) if taps else maps.shape[2:]
        result = torch.empty(count, *size, operation.outputs, dtype=dtype)
        rows = result.view(-1, operation.outputs)
        in_order = torch.arange(len(rows), dtype=torch.int32)
        tables = self._tables(count, size) if taps else (in_order[:, None].numpy(),)
        added = () if residual is None else (as_rows(residual.to(dtype)).contiguous(), in_order)
        operation.run(as_rows(maps.to(dtype)).contiguous(), tables, rows, *added)
        return result.permute(0, 3, 1, 2)

    def on_tokens(self, tokens: Tensor) -> Tensor:
        """As a linear layer: [..., inputs] → [..., outputs]."""
        rows = tokens.reshape(-1, tokens.shape[-1])
        return as_rows(self(as_map(rows))).view(*tokens.shape[:-1], -1)
