"""Convolutions on a CPU that do all of their products, and gather their inputs on the way."""

from functools import cached_property

import numpy as np
import torch

from bmc.engine.compiled import CompiledConvolution, Ending, Tables
from bmc.engine.kernels.sizes import DENSE_COLUMNS, DENSE_ROWS, DEPTHWISE_CHANNELS, LINE
from bmc.engine.regions import Region

CHUNK_VALUES = 48 << 10  # gathered at a time, so that they stay in the second-level cache


class DenseConvolution(CompiledConvolution):
    @property
    def is_possible(self) -> bool:
        is_wide = self.inputs >= LINE and self.outputs >= DENSE_COLUMNS
        return is_wide and self.layer.groups == 1 and self.layer.weight.dtype == torch.float32

    def work(self, region: Region, variants: int) -> float:
        depth = self.layer.weight.numel() // self.outputs
        columns = self.outputs + -self.outputs % DENSE_COLUMNS
        return region.mean_pixels * (1.03 * depth * columns + 8 * (depth + columns))

    @cached_property
    def weight(self) -> np.ndarray:
        matrix = self.layer.weight.to_dense().permute(2, 3, 1, 0).flatten(0, 2)
        starts = torch.arange(0, self.outputs, DENSE_COLUMNS).clamp(
            max=self.outputs - DENSE_COLUMNS
        )
        return torch.stack([matrix[:, start : start + DENSE_COLUMNS] for start in starts]).numpy()

    def compute(
        self, source: np.ndarray, tables: Tables, ending: Ending, first: int, last: int
    ) -> None:
        from bmc.engine.kernels.dense import convolve

        groups = min(max(CHUNK_VALUES // (DENSE_ROWS * self.weight.shape[1]), 6), 16)
        convolve(first, last, source, *tables, self.weight, self.bias, groups * DENSE_ROWS, ending)


class DepthwiseConvolution(CompiledConvolution):
    @property
    def is_possible(self) -> bool:
        is_depthwise = self.inputs == self.outputs == self.layer.groups >= DEPTHWISE_CHANNELS
        return is_depthwise and self.layer.weight.dtype == torch.float32

    def work(self, region: Region, variants: int) -> float:
        return region.mean_pixels * (2.5 * self.layer.weight.numel() + 12 * self.outputs)

    @cached_property
    def weight(self) -> np.ndarray:
        return self.layer.weight.to_dense().flatten(1).T.contiguous().numpy()

    def compute(
        self, source: np.ndarray, tables: Tables, ending: Ending, first: int, last: int
    ) -> None:
        from bmc.engine.kernels.depthwise import convolve

        convolve(first, last, source, *tables, self.weight, self.bias, ending)
