"""Where the mask goes."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import torch
from torch import Tensor

from bmc.errors import BmcError

MAX_POSITIONS = 65_536  # every pixel of a 256 px image; the paper uses 900 at most


def require_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise BmcError(f"{name} must be a whole number of 1 or more, not {value!r}")


def shown(patches: Tensor, image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """[variants, mask, mask, C] what each mask shows: its image's patch, or a window on it.

    `image` is [variants], and `ys` and `xs` come from `Grid.covered`.
    """
    if patches.shape[2:] == (ys.shape[1], xs.shape[2]):
        return patches[image].permute(0, 2, 3, 1)
    return patches[image[:, None, None], :, ys, xs]


@dataclass(frozen=True)
class Grid:
    """Mask positions, numbered row by row from the top left. The last sits flush with the edge."""

    size: tuple[int, int]
    mask: int
    hop: int

    def __post_init__(self) -> None:
        require_count("mask", self.mask)
        require_count("hop", self.hop)
        height, width = self.size
        if self.mask > min(height, width):
            raise BmcError(f"the mask ({self.mask} px) is larger than the image ({height}×{width})")
        if len(self) > MAX_POSITIONS:
            raise BmcError(
                f"mask {self.mask} with hop {self.hop} gives {len(self):,} positions on a "
                f"{height}×{width} image, and the limit is {MAX_POSITIONS:,}; use a larger hop"
            )

    def _starts(self, side: int) -> tuple[int, ...]:
        last = side - self.mask
        return (*range(0, last, self.hop), last)

    @cached_property
    def tops(self) -> tuple[int, ...]:
        return self._starts(self.size[0])

    @cached_property
    def lefts(self) -> tuple[int, ...]:
        return self._starts(self.size[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tops), len(self.lefts)

    def __len__(self) -> int:
        return len(self.tops) * len(self.lefts)

    def corner(self, position: int) -> tuple[int, int]:
        row, column = divmod(position, len(self.lefts))
        return self.tops[row], self.lefts[column]

    def covered(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """[positions, mask, 1] and [positions, 1, mask]: the y and x of each mask's pixels."""
        inside = torch.arange(self.mask)
        ys = torch.tensor(self.tops)[positions // len(self.lefts), None] + inside
        xs = torch.tensor(self.lefts)[positions % len(self.lefts), None] + inside
        return ys[:, :, None], xs[:, None, :]

    def coverage(self) -> tuple[Tensor, Tensor]:
        """[grid rows, height] and [grid columns, width]: whether a mask there covers a pixel."""

        def along(starts: tuple[int, ...], side: int) -> Tensor:
            offsets = torch.arange(side) - torch.tensor(starts)[:, None]
            return (offsets >= 0) & (offsets < self.mask)

        return along(self.tops, self.size[0]), along(self.lefts, self.size[1])

    @property
    def landmarks(self) -> tuple[int, ...]:
        """Opposite corners, two edges and the centre: where padding and strides go wrong."""
        rows, columns = self.shape
        middle = rows // 2 * columns
        spots = {0, len(self) - 1, columns // 2, middle + columns - 1, middle + columns // 2}
        return tuple(sorted(spots))

    @cached_property
    def spread_order(self) -> tuple[int, ...]:
        """Every position once, in Sobol order, so that each prefix covers the image evenly."""
        # With this many Sobol points, every cell of a grid twice as fine as ours gets one, so no
        # position is left out.
        count = 4 << sum((side - 1).bit_length() for side in self.shape)
        points = torch.quasirandom.SobolEngine(2).draw(count, dtype=torch.float64)
        # The first 16 points lie on multiples of 1/16; this moves them midway between.
        points = (points + 1 / 32) % 1
        rows, columns = (points * torch.tensor(self.shape)).long().unbind(1)
        return tuple(dict.fromkeys((rows * self.shape[1] + columns).tolist()))
