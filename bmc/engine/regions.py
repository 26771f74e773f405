"""Which pixels of an activation a mask can reach, and the rows in which they are kept.

Every operation that the engine knows treats height and width separately, so a reached region is
a set of rows times a set of columns, and one small table per axis describes the whole grid.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PADDING = -1  # the coordinate of a tap outside the image; it reads row 0, which is all zeros


def window_taps(
    inputs: int, outputs: int, kernel: int, stride: int, padding: int, dilation: int
) -> Tensor:
    """[outputs, kernel]: the input coordinates that each output reads along one axis."""
    taps = torch.arange(outputs)[:, None] * stride - padding + torch.arange(kernel) * dilation
    return taps.where((taps >= 0) & (taps < inputs), PADDING)


@dataclass(frozen=True, eq=False)
class Region:
    ys: Tensor
    """[grid rows, height] whether a mask in that row of the grid reaches that row of pixels."""
    xs: Tensor
    """[grid columns, width] the same for columns."""

    @classmethod
    def whole(cls, size: Sequence[int], count: int = 1) -> Region:
        return cls(*(torch.ones(count, side, dtype=torch.bool) for side in size))

    def through(self, taps_y: Tensor, taps_x: Tensor) -> Region:
        """The outputs that read a reached input."""
        return Region(
            F.pad(self.ys, (0, 1))[:, taps_y].any(2), F.pad(self.xs, (0, 1))[:, taps_x].any(2)
        )

    def __or__(self, other: Region) -> Region:
        return Region(self.ys | other.ys, self.xs | other.xs)

    def same_as(self, other: Region) -> bool:
        return torch.equal(self.ys, other.ys) and torch.equal(self.xs, other.xs)

    @property
    def area(self) -> int:
        return self.ys.shape[1] * self.xs.shape[1]

    @property
    def most_pixels(self) -> int:
        return int(self.ys.sum(1).max() * self.xs.sum(1).max())

    @property
    def share(self) -> float:
        """The reached part of the activation, averaged over the grid."""
        return float(self.ys.float().mean() * self.xs.float().mean())

    @property
    def mean_pixels(self) -> float:
        """How many are reached, averaged over the grid."""
        return self.area * self.share


class Pixels(NamedTuple):
    """Pixels of a block of variants; `ys` and `xs` may each hold a window of taps."""

    variant: Tensor  # [R]
    ys: Tensor  # [R, window height]
    xs: Tensor  # [R, window width]

    @classmethod
    def where(cls, ys: Tensor, xs: Tensor) -> Pixels:
        """The products of [variants, height] and [variants, width], by variant, then row-major."""
        variant, y = ys.nonzero().unbind(1)
        line, x = xs[variant].nonzero().unbind(1)
        return cls(variant[line], y[line, None], x[:, None])

    def windows(self, taps_y: Tensor, taps_x: Tensor) -> Pixels:
        device = self.variant.device
        return Pixels(
            self.variant, taps_y.to(device)[self.ys[:, 0]], taps_x.to(device)[self.xs[:, 0]]
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """One activation, for one block of variants, within its buffer of channels-last rows."""

    buffer: Tensor
    """[rows, C], shared by all activations of that width."""
    clean_start: int
    """Where the whole maps of the unmasked images lie, one after another."""
    start: int
    """Where this block's reached pixels lie, in the order of `pixels`."""
    image: Tensor
    """[variants] the image that each variant is made from."""
    ys: Tensor
    xs: Tensor

    @classmethod
    def whole(cls, count: int, size: Sequence[int]) -> Layout:
        """Whole maps from row 1 on, of a buffer that does not exist: only for making tables."""
        region = Region.whole(size, count)
        return cls(torch.empty(0), 1, 1, torch.arange(count), region.ys, region.xs)

    @cached_property
    def pixels(self) -> Pixels:
        return Pixels.where(self.ys, self.xs)

    @cached_property
    def counts(self) -> Tensor:
        return self.ys.sum(1) * self.xs.sum(1)

    @cached_property
    def rows(self) -> Tensor:
        """[R, C] the reached pixels' values."""
        # Gathers write here from other rows of the same buffer. Seen through DLPack the memory
        # has a storage of its own, which gets that past PyTorch's overlap check.
        return torch.from_dlpack(self.buffer)[self.start : self.start + int(self.counts.sum())]

    def table(self, wanted: Pixels) -> Tensor:
        """[R, window height, window width] the row of `buffer` that holds each wanted pixel."""
        variant, y, x = wanted.variant[:, None], wanted.ys, wanted.xs
        height, width = self.ys.shape[1], self.xs.shape[1]
        first = (self.start + self.counts.cumsum(0) - self.counts)[:, None]
        reached_y = first + (self.ys.cumsum(1) - 1) * self.xs.sum(1, keepdim=True)
        reached_x = self.xs.cumsum(1) - 1
        clean_y = self.clean_start + (self.image[variant] * height + y) * width

        def outer(along_y: Tensor, along_x: Tensor) -> tuple[Tensor, Tensor]:
            return along_y[:, :, None], along_x[:, None, :]

        table = torch.where(
            torch.logical_and(*outer(self.ys[variant, y], self.xs[variant, x])),
            torch.add(*outer(reached_y.int()[variant, y], reached_x.int()[variant, x])),
            torch.add(*outer(clean_y.int(), x.int())),
        )
        return table.masked_fill_(torch.logical_or(*outer(y == PADDING, x == PADDING)), 0)
