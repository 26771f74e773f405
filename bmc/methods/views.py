"""Other looks at the same image: mirrored, shifted or zoomed."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

SHIFT = 1 / 16
"""Of the side: 2 px of 32, and 14 of 224."""
ZOOM = 1.15


class View(NamedTuple):
    """A window on the image. What it sees beyond the edge is the image's reflection."""

    down: int = 0
    right: int = 0
    """How far the window moves, in steps of `SHIFT`."""
    zoom: float = 1
    mirrored: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        """[N,C,H,W] → the same shape."""
        if self.down or self.right or self.zoom != 1:
            height, width = images.shape[2:]
            # Whole pixels, so that a shift blurs nothing. The grid spans −1 to 1.
            y, x = (2 * max(1, round(side * SHIFT)) / side for side in (height, width))
            matrix = [[1 / self.zoom, 0, self.right * x], [0, 1 / self.zoom, self.down * y]]
            matrices = torch.tensor([matrix]).to(images, non_blocking=True)
            grid = affine_grid(matrices, [1, 1, height, width], align_corners=False)
            grid = grid.expand(len(images), -1, -1, -1)
            images = grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        return images.flip(3) if self.mirrored else images


_WINDOWS = (
    View(),
    View(-1, -1),
    View(1, 1),
    View(zoom=ZOOM),
    View(-1, 1),
    View(1, -1),
    View(-1, 0, ZOOM),
    View(1, 0, ZOOM),
)


def all_views(flip: bool) -> list[View]:
    """The image itself first. With `flip`, each window comes twice, once mirrored."""
    if not flip:
        return list(_WINDOWS)
    windows = [_WINDOWS[0], *_WINDOWS, *_WINDOWS[1:]]
    return [one._replace(mirrored=place % 2 == 1) for place, one in enumerate(windows)]
