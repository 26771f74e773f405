"""3×3 convolutions on a CPU by Winograd's minimal filtering.

A tile of 4×4 outputs takes 36 products per channel pair instead of 144.
"""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bmc.engine.compiled import CompiledConvolution, Ending, Tables, array
from bmc.engine.kernels.sizes import DENSE_COLUMNS, DENSE_ROWS, LINE, SIDE, SPAN
from bmc.engine.kernels.toom_cook import transforms
from bmc.engine.layers import Convolution, as_map, as_rows
from bmc.engine.regions import PADDING, Layout, Pixels, Region

MOST_TILES = 96  # in a chunk
FEWEST_BFLOAT16_CHANNELS = 128  # its products are so quick that narrower layers gain nothing


def _cover(reached: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis: where tiles start, and each pixel's distance from the first that does."""
    offsets = torch.arange(reached.shape[1]) - reached.int().argmax(1, keepdim=True)
    last = offsets.where(reached, -1).amax(1, keepdim=True)
    return (offsets >= 0) & (offsets <= last) & (offsets % SIDE == 0), offsets


class WinogradConvolution(CompiledConvolution):
    @property
    def is_possible(self) -> bool:
        layer = self.layer
        is_wide = min(self.inputs, self.outputs) >= FEWEST_BFLOAT16_CHANNELS
        return (
            (*layer.weight.shape[2:], *layer.stride, *layer.dilation) == (3, 3, 1, 1, 1, 1)
            and layer.groups == 1
            and self.inputs % LINE == self.outputs % DENSE_COLUMNS == 0
            and (layer.weight.dtype == torch.float32 or is_wide)
        )

    def work(self, region: Region, variants: int) -> float:
        tiles = Region(_cover(region.ys)[0], _cover(region.xs)[0]).mean_pixels
        weights = SPAN**2 * self.inputs * self.outputs
        return (
            tiles * (1.15 * weights + 420 * (self.inputs + self.outputs)) + 12 * weights / variants
        )

    @property
    def _chunk(self) -> int:
        """Few tiles stay in the cache, and many share one reading of a wide layer's weights."""
        tiles = min(max(2 * DENSE_ROWS, self.inputs * self.outputs // 2048), MOST_TILES)
        return tiles // DENSE_ROWS * DENSE_ROWS

    def _spread_weight(self) -> Tensor:
        """[SPAN², outputs, inputs]"""
        kernel = torch.from_numpy(np.kron(transforms().kernel, transforms().kernel)).float()
        with torch.autocast("cpu", enabled=False):
            return torch.einsum(
                "vt,oit->voi", kernel, self.layer.weight.to_dense().float().flatten(2)
            )

    @cached_property
    def weight(self) -> np.ndarray:
        return self._spread_weight().unflatten(1, (-1, DENSE_COLUMNS)).mT.contiguous().numpy()

    @cached_property
    def product(self) -> Convolution:
        """For bfloat16, whose instructions only oneDNN knows."""
        weight = self._spread_weight().reshape(-1, self.inputs, 1, 1).bfloat16()
        return Convolution(weight, weight.new_zeros(len(weight)), groups=SPAN**2)

    def tables(self, source: Layout, target: Layout) -> Tables:
        """For each tile the rows that it reads and those that it fills, or -1."""
        assert self.taps is not None
        (starts_y, offsets_y), (starts_x, offsets_x) = _cover(target.ys), _cover(target.xs)
        tiles = Pixels.where(starts_y, starts_x)
        # Per axis [outputs, SPAN]: the inputs of a tile that starts at each output.
        inputs = (torch.cat([axis[:, 0], axis[-1, 1:]]) for axis in self.taps)
        spans = (F.pad(axis, (0, SIDE - 1), value=PADDING).unfold(0, SPAN, 1) for axis in inputs)
        read = source.table(tiles.windows(*spans)).flatten(1) - 1

        across = starts_x.sum(1)
        counts = starts_y.sum(1) * across
        variant, ys, xs = target.pixels
        y, x = offsets_y[variant, ys[:, 0]], offsets_x[variant, xs[:, 0]]
        tile = (counts.cumsum(0) - counts)[variant] + y // SIDE * across[variant] + x // SIDE
        filled = torch.full((len(read), SIDE**2), -1, dtype=torch.int32)
        filled[tile, y % SIDE * SIDE + x % SIDE] = torch.arange(len(tile), dtype=torch.int32)
        return read.numpy(), filled.numpy()

    def compute(
        self, source: np.ndarray, tables: Tables, ending: Ending, first: int, last: int
    ) -> None:
        from bmc.engine.kernels import tiles

        if source.dtype == np.float32:
            tiles.convolve(
                first, last, source, *tables, self.weight, self.bias, self._chunk, ending
            )
            return
        # Always a whole chunk, since oneDNN compiles a kernel for each shape.
        values = torch.zeros(MOST_TILES, SPAN**2 * self.inputs, dtype=torch.bfloat16)
        for start in range(first, last, len(values)):
            read, filled = (table[start : min(last, start + len(values))] for table in tables)
            tiles.spread(source, read, array(values), (values.shape[1], self.inputs))
            products = array(as_rows(self.product(as_map(values))).contiguous())
            tiles.collect(products, (products.shape[1], self.outputs), filled, self.bias, ending)
