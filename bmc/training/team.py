"""The processes that train together under torchrun; without it, a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from bmc.errors import BmcError
from bmc.runtime import cores


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader prints and writes."""
        return self.rank == 0

    def summed(self, value: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value

    def share_buffers(self, network: nn.Module) -> None:
        """Give everyone the leader's BatchNorm statistics, which are the ones that get saved."""
        if self.size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)

    def default_workers(self) -> int:
        return min(16, cores(int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


@contextmanager
def joined(device: torch.device) -> Iterator[Team]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        index = int(os.environ["LOCAL_RANK"]) if size > 1 else device.index or 0
        if index >= torch.cuda.device_count():
            raise BmcError(
                f"There is no GPU {index}. Start one process a GPU: torchrun --nproc-per-node gpu."
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if size == 1:
        yield Team(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), size)
    finally:
        distributed.destroy_process_group()
