"""Where activations live: one buffer of channels-last rows per channel count, allocated once.

A buffer holds a row of zeros for padding, every activation of the clean images, and then slots
for the reached pixels of a block of variants. A slot is reused once its last reader has run.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from bmc.engine.lowering import Stage


def _slots(stages: Sequence[Stage], kept: Collection[Stage]) -> dict[Stage, int]:
    last_reader = {source: stage for stage in stages for source in stage.sources}
    busy: dict[int, set[int]] = defaultdict(set)
    slots = {}
    for stage in stages:
        taken = busy[stage.channels]
        slots[stage] = min(set(range(len(taken) + 1)) - taken)
        taken.add(slots[stage])
        for source in stage.sources:
            if last_reader[source] is stage and source not in kept:
                busy[source.channels].discard(slots[source])
    return slots


class Buffers:
    def __init__(self, stages: Sequence[Stage], kept: Collection[Stage]) -> None:
        """`kept` are the stages that are still read after the last one has run."""
        self.stages, self.slots = stages, _slots(stages, kept)
        self.slot_pixels: dict[tuple[int, int], int] = defaultdict(int)
        for stage, slot in self.slots.items():
            key = stage.channels, slot
            self.slot_pixels[key] = max(self.slot_pixels[key], stage.region.most_pixels)

    @property
    def values_per_image(self) -> int:
        return sum(stage.channels * stage.region.area for stage in self.stages)

    @property
    def values_per_variant(self) -> int:
        return sum(channels * pixels for (channels, _), pixels in self.slot_pixels.items())

    def allocate(
        self, images: int, variants: int, lanes: int, device: torch.device, dtype: torch.dtype
    ) -> dict[Stage, tuple[Tensor, int, list[int]]]:
        """Each stage's buffer, with the first row of its clean maps and of each lane's slot."""
        ends: dict[int, int] = defaultdict(lambda: 1)

        def take(channels: int, rows: int) -> int:
            start = -(-ends[channels] // 16) * 16  # aligned, for vector loads
            ends[channels] = start + rows
            return start

        clean = {stage: take(stage.channels, images * stage.region.area) for stage in self.stages}
        slots = {
            key: [take(key[0], variants * pixels) for _ in range(lanes)]
            for key, pixels in self.slot_pixels.items()
        }
        buffers = {
            channels: torch.empty(rows, channels, device=device, dtype=dtype)
            for channels, rows in ends.items()
        }
        for buffer in buffers.values():
            buffer[0] = 0
        return {
            stage: (buffers[stage.channels], clean[stage], slots[stage.channels, slot])
            for stage, slot in self.slots.items()
        }
