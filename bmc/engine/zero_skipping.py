"""Convolutions on a CPU that skip the zeros of a ReLU, which are most of a deep layer's inputs."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F

from bmc.engine.compiled import CompiledConvolution, Ending, Tables
from bmc.engine.kernels.sizes import LINE, SKIPPING_COLUMNS, SKIPPING_DEPTH
from bmc.engine.regions import Region


class ZeroSkippingConvolution(CompiledConvolution):
    @property
    def is_possible(self) -> bool:
        is_divisible = self.inputs % LINE == self.outputs % SKIPPING_COLUMNS == 0
        return is_divisible and self.layer.groups == 1 and self.layer.weight.dtype == torch.float32

    def work(self, region: Region, variants: int) -> float:
        weights = self.layer.weight.numel()
        moved = weights // self.outputs + self.outputs
        return region.mean_pixels * (weights * (1.05 * self.nonzero + 0.04) + 12 * moved)

    @cached_property
    def weight(self) -> np.ndarray:
        by_tap = self.layer.weight.to_dense().flatten(2).permute(2, 1, 0)
        padded = F.pad(by_tap, (0, 0, 0, -self.inputs % SKIPPING_DEPTH))
        blocks = padded.unflatten(2, (-1, SKIPPING_COLUMNS)).unflatten(1, (-1, SKIPPING_DEPTH))
        return blocks.transpose(2, 3).contiguous().numpy()

    def compute(
        self, source: np.ndarray, tables: Tables, ending: Ending, first: int, last: int
    ) -> None:
        from bmc.engine.kernels.skipping import convolve

        convolve(first, last, source, *tables, self.weight, self.bias, ending)
