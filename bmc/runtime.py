"""Where and how networks run: the device, the precision, threads and memory."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import joblib
import torch

from bmc.errors import BmcError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_device(name: str | torch.device | None) -> torch.device:
    """`auto` is CUDA where there is one."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise BmcError(f"device is auto, cpu, cuda or cuda:N, not {name!r}") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise BmcError(
            f"device {name} is not available: bmc runs on cpu and cuda, and PyTorch sees "
            f"{torch.cuda.device_count()} CUDA devices here"
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def all_gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def device_name(device: torch.device) -> str:
    """What a time was measured on, with nothing that tells one machine from another."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'s' if threads > 1 else ''}"


def selected(device: torch.device) -> AbstractContextManager:
    """Kernels and pinned memory go to the current GPU, so this makes `device` the current one."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def cores(processes: int = 1) -> int:
    """Those that fall to each of several processes, within a container's or scheduler's limits."""
    return joblib.cpu_count() // processes


def share_threads(processes: int) -> None:
    """Leave this process its share of PyTorch's threads."""
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))


def default_workers(device: torch.device, processes: int = 1) -> int:
    """A GPU leaves the cores free for decoding. On a CPU the network needs nearly all of them."""
    free = cores(processes)
    return min(free // 4, 4) if device.type == "cpu" else min(max(free - 2, 1), 12)


def arithmetic(precision: str, device: torch.device) -> str:
    """`precision`, except that float32 is TF32 wherever PyTorch's convolutions make it so."""
    if precision not in DTYPES:
        raise BmcError(f"precision must be one of {', '.join(DTYPES)}, not {precision!r}")
    if precision != "fp32" or device.type != "cuda":
        return precision
    wanted = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return "tf32" if wanted and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    # The cast cache would hand freed memory to a CUDA graph.
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled, cache_enabled=False)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def working_memory(device: torch.device) -> int:
    """Bytes that one batch may take: a share of what is free on a GPU, about a cache on a CPU."""
    if device.type == "cuda":
        return min(torch.cuda.mem_get_info(device)[0] // 4, 6 << 30)
    return 128 << 20


def keep_freed_memory() -> None:
    """Spare each chunk's temporaries their page faults, which cost a small network a third more.

    glibc returns large blocks to the system when they are freed, but raises its idea of large to
    the biggest that it has seen, up to 32 MB. Other allocators take no notice.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def power_of_two_below(number: float) -> int:
    """At least 1. Few distinct batch sizes mean few kernels to tune and graphs to capture."""
    return 1 << (max(int(number), 1).bit_length() - 1)


def dense_batch(device: torch.device, largest_activation: int) -> int:
    """Inputs per dense call, given the values in one input's largest activation."""
    if device.type == "cuda":
        return max(1, min(working_memory(device) // (16 * largest_activation), 8192))
    # Under 8, large layers wait for their weights; over the cache's size, for their inputs.
    return max(8, min(2**20 // largest_activation, 512))


def guessed_batch(device: torch.device, size: tuple[int, int]) -> int:
    """The same for a network whose insides are unknown; the ratio is VGG's at 224 px."""
    return dense_batch(device, min(64, max(16, size[0] // 3)) * size[0] * size[1])


def halving_on_oom[Result](work: Callable[[int], Result], batch: int) -> tuple[Result, int]:
    """Run `work(batch)`, halving the batch until it fits. Also returns the batch that did."""
    while True:
        try:
            return work(batch), batch
        except torch.OutOfMemoryError:
            if batch == 1:
                raise BmcError("the device is out of memory, even for one image") from None
        batch //= 2
        torch.cuda.empty_cache()  # out here, where the traceback no longer holds the tensors
