"""Where and how networks run: the device, the precision, threads and memory."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import joblib
import torch

from bmc import gpus
from bmc.errors import BmcError

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The instructions that multiply in each half precision, on x86 and on Arm.
_INSTRUCTIONS = {
    "bf16": ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16"),
    "fp16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}


def resolve_device(name: str | torch.device | None) -> torch.device:
    """`auto` is the first GPU that PyTorch can use, or else the CPU."""
    if name in (None, "auto"):
        usable = all_gpus()
        is_current_usable = usable and f"cuda:{torch.cuda.current_device()}" in usable
        name = "cuda" if is_current_usable else next(iter(usable), "cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise BmcError(f"device is auto, cpu, cuda or cuda:N, not {name!r}") from None
    if device.type == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if gpus.are_available() else 0
    if device.type != "cuda" or (device.index or 0) >= count:
        cause = gpus.absence() if device.type == "cuda" and not count else None
        cause = cause or f"bmc runs on cpu and cuda, and PyTorch sees {count} CUDA devices here"
        raise BmcError(f"device {name} is not available: {cause}")
    index = torch.cuda.current_device() if device.index is None else device.index
    if cause := gpus.lack_of_kernels(index):
        raise BmcError(f"device {name} is not available: {cause}")
    return torch.device("cuda", index)


def all_gpus() -> list[str]:
    """Those that PyTorch can use. Any other is named in a warning."""
    if not gpus.are_available():
        _warn_of(gpus.absence())
        return []
    causes = [gpus.lack_of_kernels(index) for index in range(torch.cuda.device_count())]
    for cause in causes:
        _warn_of(cause)
    return [f"cuda:{index}" for index, cause in enumerate(causes) if cause is None]


@cache  # so that each is said once
def _warn_of(cause: str | None) -> None:
    if cause:
        log.warning("A GPU goes unused: %s. Naming the device, as cpu, silences this.", cause)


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


def require_precision(precision: str, device: torch.device, emulate: bool) -> None:
    """Refuses an unknown precision and, unless asked to `emulate` it, one that the device lacks."""
    arithmetic(precision, device)
    if precision == "fp32" or emulate:
        return
    if device.type == "cuda":
        is_native = precision == "fp16" or torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        is_native = any(map(torch.cpu.get_capabilities().get, _INSTRUCTIONS[precision]))
    if not is_native:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "processor"
        raise BmcError(
            f"this {name} has no {precision} arithmetic, and emulating it is many times slower "
            "than fp32. Use fp32, or insist with emulate=true (--emulate)."
        )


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


def gpu_batch(device: torch.device, largest_activation: int) -> int:
    """Inputs per call, given the values in one input's largest activation."""
    return max(1, min(working_memory(device) // (16 * largest_activation), 8192))


def cached_batch(largest_activation: int) -> int:
    """The same for a CPU: as many as stay in its cache."""
    return max(1, min(2**20 // largest_activation, 512))


def guessed_batch(device: torch.device, size: tuple[int, int]) -> int:
    """The same for a network whose insides are unknown; the ratio is VGG's at 224 px."""
    largest = min(64, max(16, size[0] // 3)) * size[0] * size[1]
    if device.type == "cuda":
        return gpu_batch(device, largest)
    return max(4, cached_batch(largest))  # with fewer, late layers wait for their weights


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
