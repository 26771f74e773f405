"""Winograd's convolutions on whole maps, whose tiles lie on a regular grid and need no tables."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor, fx

from bmc.engine.capture import shape
from bmc.engine.layers import Convolution
from bmc.engine.regions import window_taps
from bmc.engine.winograd import SIDE, WinogradConvolution, suits

FEWEST_TILES = 48  # a call; with fewer, reading the four times larger weights undoes the gain


def winograd_layers(nodes: Iterable[fx.Node], batch: int) -> dict[fx.Node, Callable[..., Tensor]]:
    """Replacements for those fused layers that gain by it at this batch size."""
    return {
        node: WholeWinograd(layer, shape(node)[2:])
        for node in nodes
        if isinstance(layer := node.meta.get("layer"), Convolution)
        and suits(layer, margin=2)  # oneDNN's own convolution of whole maps is harder to beat
        and batch * math.prod(math.ceil(side / SIDE) for side in shape(node)[2:]) >= FEWEST_TILES
    }


class WholeWinograd:
    """Called as the `Convolution` that it replaces, whose output has this height and width."""

    def __init__(self, layer: Convolution, size: tuple[int, ...]) -> None:
        (height, width), (top, left) = size, layer.padding
        self.layer, self.size = layer, size
        self.padding = (0, 0, left, left + -width % SIDE, top, top + -height % SIDE)

    @cached_property  # so that a candidate that never runs costs no memory
    def operation(self) -> WinogradConvolution:
        ys, xs = (
            window_taps(side + 2 - 2 * padding, side, 3, 1, padding, 1)
            for side, padding in zip(self.size, self.layer.padding, strict=True)
        )
        return WinogradConvolution(self.layer, (ys, xs))

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        operation = self.operation
        padded = F.pad(maps.permute(0, 2, 3, 1).to(operation.product.bias.dtype), self.padding)
        # [N, tiles down, tiles across, SIDE + 2, SIDE + 2, inputs]
        tiles = padded.unfold(1, SIDE + 2, SIDE).unfold(2, SIDE + 2, SIDE).movedim(3, 5)
        count, down, across = tiles.shape[:3]
        result = padded.new_empty(count, down * SIDE, across * SIDE, operation.outputs)
        by_tile = result.view(count, down, SIDE, across, SIDE, -1).transpose(2, 3)

        lines = max(1, operation.tiles_a_chunk() // across)
        images = max(1, lines // down)
        for image in range(0, count, images):
            for line in range(0, down, lines):
                chunk = slice(image, image + images), slice(line, line + lines)
                outputs = operation.of_tiles(tiles[chunk].reshape(-1, operation.inputs))
                by_tile[chunk] = outputs.view(by_tile[chunk].shape)
        result = result[:, : self.size[0], : self.size[1]].contiguous().permute(0, 3, 1, 2)
        return operation.activation.apply_(result if residual is None else result.add_(residual))
