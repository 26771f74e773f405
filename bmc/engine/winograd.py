"""3×3 convolutions on a CPU by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of 4×4 outputs takes 36 products per channel pair instead of 144. The transforms around
them are sparse sums of rows, which is what `embedding_bag` computes.
"""

import itertools
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bmc.engine.layers import Convolution, as_map, as_rows, on_onednn
from bmc.engine.operations import Operation, Source, Step, Taps, cpu_chunk
from bmc.engine.regions import PADDING, Layout, Pixels

# Interpolation points, besides infinity. These amplify rounding so little that bfloat16 bears it.
POINTS = (0, 0.5, -0.5, 1.5, -1.5)
SIDE = len(POINTS) - 1  # a tile has SIDE × SIDE outputs
_AREA = (SIDE + 2) ** 2  # and this many inputs
# With fewer channels, the transforms cost more than the products save.
FEWEST_CHANNELS = {torch.float32: 64, torch.bfloat16: 128}
FEWEST_TILES = 96  # per chunk and thread; with fewer, reading the weights takes most of the time


def suits(layer: Convolution, margin: int = 1) -> bool:
    """Whether it has that form, and `margin` times the fewest channels that gain by it."""
    return (
        on_onednn(layer.weight)
        and layer.weight.shape[2:] == (3, 3)
        and (*layer.stride, *layer.dilation, layer.groups) == (1,) * 5
        and min(layer.weight.shape[:2]) >= margin * FEWEST_CHANNELS[layer.weight.dtype]
    )


@cache
def transforms(points: tuple[float, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The Toom-Cook matrices Bᵀ, G and Aᵀ, each as its Kronecker square for two dimensions."""
    side = len(points) + 1
    others = [np.delete(points, index) for index in range(side - 1)]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = np.array([np.prod(point - roots) for point, roots in zip(points, others, strict=True)])
    kernel = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]])
    outputs = np.vstack([np.vander(points, side - 2, increasing=True), np.eye(side - 2)[-1]]).T
    b, g, a = (torch.from_numpy(np.kron(m, m)) for m in (np.array(inputs), kernel, outputs))
    return b, g, a


class TileTransform:
    """Multiplies each tile's rows by one sparse matrix."""

    def __init__(self, matrix: Tensor, dtype: torch.dtype) -> None:
        self.matrix, self.dtype = matrix, dtype
        self.tables = self._tables(1)

    def _tables(self, tiles: int) -> tuple[Tensor, Tensor, Tensor]:
        outputs, inputs = self.matrix.nonzero().unbind(1)
        tile = torch.arange(tiles)[:, None]
        starts = torch.searchsorted(outputs.contiguous(), torch.arange(len(self.matrix)))
        indices, offsets = tile * self.matrix.shape[1] + inputs, tile * len(inputs) + starts
        weights = self.matrix[outputs, inputs].to(self.dtype).repeat(tiles, 1)
        return indices.int(), offsets.int(), weights

    def __call__(self, rows: Tensor) -> Tensor:
        tiles = len(rows) // self.matrix.shape[1]
        tables = self.tables  # read once, since another lane may replace them
        if tiles > len(tables[0]):
            tables = self.tables = self._tables(tiles)
        indices, offsets, weights = (table[:tiles].view(-1) for table in tables)
        return F.embedding_bag(indices, rows, offsets, mode="sum", per_sample_weights=weights)


class WinogradConvolution(Operation):
    def __init__(self, layer: Convolution, taps: Taps) -> None:
        dtype = layer.weight.dtype
        inputs, kernel, outputs = transforms(POINTS)
        self.taps, self.activation = taps, layer.activation
        self.outputs, self.inputs = layer.weight.shape[:2]
        self.spread, self.collect = TileTransform(inputs, dtype), TileTransform(outputs, dtype)
        # [outputs, SIDE + 2]: the inputs of a tile that starts at each output
        self.tile_taps = [
            F.pad(torch.cat([axis[:, 0], axis[-1, 1:]]), (0, SIDE - 1), value=PADDING).unfold(
                0, SIDE + 2, 1
            )
            for axis in taps
        ]
        unpacked = layer.weight.to_dense().float()
        weight = kernel.float() @ unpacked.flatten(2).permute(2, 0, 1).flatten(1)
        # The bias is added before the output transform, scaled for each of a tile's values so that
        # the transform turns it into exactly one bias for each output.
        amounts = torch.linalg.pinv(outputs).sum(1)
        self.product = Convolution(
            weight.view(-1, layer.weight.shape[1], 1, 1).to(dtype),
            torch.outer(amounts, layer.bias.double()).flatten().to(dtype),
            groups=len(kernel),
        )

    def of_tiles(self, rows: Tensor) -> Tensor:
        """[tiles·(SIDE + 2)², inputs] → [tiles·SIDE², outputs], before the activation."""
        products = self.product(as_map(self.spread(rows).view(-1, _AREA * rows.shape[1])))
        return self.collect(as_rows(products).view(-1, self.outputs))

    def tiles_a_chunk(self) -> int:
        size = _AREA * (self.inputs + self.outputs) * self.product.bias.element_size()
        return cpu_chunk(size, _AREA * self.inputs * self.outputs, FEWEST_TILES)

    def _tiles(self, target: Layout) -> tuple[Pixels, Tensor]:
        """Tiles that cover the target's pixels, and each pixel's row among the tiles' outputs."""

        def cover(reached: Tensor) -> tuple[Tensor, Tensor]:
            offsets = torch.arange(reached.shape[1]) - reached.int().argmax(1, keepdim=True)
            last = offsets.where(reached, -1).amax(1, keepdim=True)
            return (offsets >= 0) & (offsets <= last) & (offsets % SIDE == 0), offsets

        (starts_y, offsets_y), (starts_x, offsets_x) = cover(target.ys), cover(target.xs)
        across = starts_x.sum(1)
        counts = starts_y.sum(1) * across
        variant, ys, xs = target.pixels
        y, x = offsets_y[variant, ys[:, 0]], offsets_x[variant, xs[:, 0]]
        tile = (counts.cumsum(0) - counts)[variant] + y // SIDE * across[variant]
        tile += x // SIDE
        places = (tile * SIDE + y % SIDE) * SIDE + x % SIDE
        return Pixels.where(starts_y, starts_x), places

    def bind(self, sources: Sequence[Source], target: Layout) -> list[Step]:
        buffer, rows = sources[0].layout.buffer, target.rows
        tiles, places = self._tiles(target)
        table = sources[0].layout.table(tiles.windows(*self.tile_taps)).flatten(1)
        residual = sources[1].reader(target) if sources[1:] else None

        def step(wanted: Tensor, kept: Tensor, chunk: slice) -> None:
            into = rows[chunk]
            torch.index_select(self.of_tiles(buffer.index_select(0, wanted)), 0, kept, out=into)
            self.activation.apply_(into.add_(residual(chunk)) if residual else into)

        # Chunks end where variants do, so that each fills one run of the target's rows.
        most = self.tiles_a_chunk()
        firsts = torch.linspace(0, len(table), round(len(table) / most + 0.3) + 1)[1:-1].long()
        variants = torch.tensor(sorted({0, *tiles.variant[firsts].tolist(), len(target.image)}))
        tile_ends = torch.searchsorted(tiles.variant, variants).tolist()
        row_ends = torch.searchsorted(target.pixels.variant, variants).tolist()
        steps: list[Step] = []
        for (first, start), (last, stop) in itertools.pairwise(
            zip(tile_ends, row_ends, strict=True)
        ):
            if stop > start:
                # Padded to a multiple of 4 tiles, so that the kernels meet fewer different shapes.
                wanted = F.pad(table[first:last], (0, 0, 0, (first - last) % 4))
                kept = (places[start:stop] - first * SIDE**2).int()
                steps.append(partial(step, wanted.flatten(), kept, slice(start, stop)))
        return steps
