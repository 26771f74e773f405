"""Whole forward passes over batches of masked variants: the reference for every faster path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bmc.engine.grid import Grid, shown
from bmc.engine.lanes import lane_count, side_by_side


@dataclass
class WholePasses:
    network: Callable[[Tensor], Tensor]
    """[N,C,H,W] → [N, outputs]"""
    grid: Grid
    batch: int
    """Variants per call of the network."""
    in_lanes: bool = False
    """Whether several threads may call the network at once."""

    def release(self) -> None:
        """It holds no memory between calls."""

    def __call__(self, images: Tensor, patches: Tensor, positions: Sequence[int]) -> Tensor:
        """Images and patches → [N, positions, outputs]."""
        device = images.device
        ys, xs = (
            axis.to(device, non_blocking=True)
            for axis in self.grid.covered(torch.tensor(positions))
        )

        def run(chunk: Tensor) -> Tensor:
            image, spot = chunk // len(positions), chunk % len(positions)
            variants = images.index_select(0, image)
            each = torch.arange(len(chunk), device=device)[:, None, None]
            variants[each, :, ys[spot], xs[spot]] = shown(patches, image, ys[spot], xs[spot])
            return self.network(variants).float()

        numbers = torch.arange(len(images) * len(positions), device=device)
        shares = numbers.tensor_split(min(len(numbers), lane_count(device)) if self.in_lanes else 1)
        jobs = [[partial(run, chunk) for chunk in share.split(self.batch)] for share in shares]
        return torch.cat(side_by_side(jobs)).unflatten(0, (len(images), len(positions)))
