"""Lanes: threads that each take whole blocks of variants through the network.

PyTorch's own threads meet after every operation. The engine's operations are short, so those
threads spend much of their time waiting, and nearly all of it once another program wants a core.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

from bmc import runtime

MOST_LANES = 4  # each has buffers of its own, and all share Python's lock
FEWEST_ITEMS = 24  # rows or tiles that are worth waking a thread for


def lane_count(device: torch.device) -> int:
    """As many as can share PyTorch's threads evenly. A GPU has one."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return max(count for count in range(1, MOST_LANES + 1) if threads % count == 0)


def side_by_side[Result](lanes: Sequence[Iterable[Callable[[], Result]]]) -> list[Result]:
    """Run each lane's jobs in order. Returns all results, the first lane's first."""
    if len(lanes) == 1:
        return [job() for job in lanes[0]]
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    abandoned = threading.Event()

    def run(jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        with torch.no_grad(), runtime.autocast(torch.device("cpu"), dtype):  # both are per thread
            return [job() for job in itertools.takewhile(lambda _: not abandoned.is_set(), jobs)]

    workers = _workers(len(lanes), torch.get_num_threads(), os.getpid())
    futures = [worker.submit(run, jobs) for worker, jobs in zip(workers, lanes, strict=True)]
    try:
        return [result for future in futures for result in future.result()]
    finally:  # after an error or Ctrl-C too, no lane may go on writing to the buffers
        abandoned.set()
        wait(futures)


def in_threads(work: Callable[[int, int], object], count: int) -> None:
    """Share `work(first, last)` on `count` items among as many threads as PyTorch has here."""
    threads = max(1, min(torch.get_num_threads(), count // FEWEST_ITEMS))
    shares = list(itertools.pairwise(count * index // threads for index in range(threads + 1)))
    futures = [_helpers(os.getpid()).submit(work, *share) for share in shares[1:]]
    try:
        work(*shares[0])
    finally:
        wait(futures)
    for future in futures:
        future.result()


@cache
def _helpers(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "bmc-kernel")


@cache
def _workers(count: int, threads: int, _process: int) -> list[ThreadPoolExecutor]:
    """Kept, since oneDNN keeps its kernels by thread; and by process, since a fork has none."""

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call would overwrite its setting
        torch.set_num_threads(max(1, threads // count))

    workers = [ThreadPoolExecutor(1, "bmc-lane") for _ in range(count)]
    for worker in workers:
        worker.submit(take_share).result()
    torch.set_num_threads(threads)  # the last setting is also what any new thread starts with
    return workers
