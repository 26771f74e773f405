"""Whole forward passes over batches of masked variants: the reference for every faster path."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bmc.engine.grid import Grid, shown


@dataclass
class WholePasses:
    network: Callable[[Tensor], Tensor]
    """[N,C,H,W] → [N, outputs]"""
    grid: Grid
    batch: int
    """Variants per call of the network."""

    def release(self) -> None:
        """It holds no memory between calls."""

    def __call__(self, images: Tensor, patches: Tensor, positions: Sequence[int]) -> Tensor:
        """Images and patches → [N, positions, outputs]."""
        device = images.device
        ys, xs = (
            axis.to(device, non_blocking=True)
            for axis in self.grid.covered(torch.tensor(positions))
        )
        outputs = []
        for chunk in torch.arange(len(images) * len(positions), device=device).split(self.batch):
            image, spot = chunk // len(positions), chunk % len(positions)
            variants = images.index_select(0, image)
            each = torch.arange(len(chunk), device=device)[:, None, None]
            variants[each, :, ys[spot], xs[spot]] = shown(patches, image, ys[spot], xs[spot])
            outputs.append(self.network(variants).float())
        return torch.cat(outputs).unflatten(0, (len(images), len(positions)))
