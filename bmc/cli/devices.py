"""Spreading work over a machine's GPUs: the shards of one run, or the jobs of a sweep."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from bmc.cli.launch import result_or_error
from bmc.cli.run_job import build, run_job
from bmc.cli.run_settings import RunSettings, as_list
from bmc.errors import BmcError
from bmc.methods.base import resolve_device
from bmc.runner.loading import default_workers


def run_on_devices(settings: RunSettings) -> None:
    hydra = HydraConfig.get()
    is_joblib_job = hydra.mode == RunMode.MULTIRUN and "joblib" in hydra.launcher["_target_"]
    if settings.devices is not None:
        shards = shards_by_device(settings)
        if len(shards) == 1:
            run_job(shards[0])
        else:
            # Downloads and mistakes happen here, once, instead of in every shard.
            classifier, _, benchmark = build(shards[0])
            benchmark.sets(settings.splits, model=classifier, limit=1)
            _run_side_by_side(shards)
    elif is_joblib_job and settings.device == "auto" and (gpus := all_gpus()):
        with free_gpu(gpus, Path(hydra.runtime.output_dir).parent) as gpu:
            run_job(_placed(settings, gpu, len(gpus)))
    else:
        run_job(settings)


def all_gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def shards_by_device(settings: RunSettings) -> list[RunSettings]:
    """Split a run, which may itself be a shard, into one shard for each of `devices`."""
    if settings.devices == "all":
        names = all_gpus() or ["cpu"]
    else:
        names = [f"cuda:{d}" if isinstance(d, int) else str(d) for d in as_list(settings.devices)]
    if not names:
        raise BmcError("devices is all or a list such as [0,1], not an empty list.")
    return [
        replace(
            _placed(settings, name, len(names)),
            shard=settings.shard + index * settings.shards,
            shards=settings.shards * len(names),
        )
        for index, name in enumerate(names)
    ]


def _placed(settings: RunSettings, device: str, processes: int) -> RunSettings:
    """On `device`, as one of several processes that share the machine's cores."""
    resolved = resolve_device(device)
    if settings.workers is None and processes > 1:
        settings = replace(settings, workers=default_workers(resolved, processes))
    return replace(settings, device=device)


def _run_side_by_side(shards: list[RunSettings]) -> None:
    """One process a shard. They stop with this one, however it ends."""
    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    try:
        torch.multiprocessing.spawn(_run_shard, (shards, errors), nprocs=len(shards))
    except torch.multiprocessing.ProcessExitedException as error:
        raise BmcError(f"{error}. Run the same command again to go on.") from error
    if not errors.empty():
        raise errors.get()


def _run_shard(index: int, shards: list[RunSettings], errors: SimpleQueue) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // len(shards)))
    if error := result_or_error(run_job, shards[index]):
        errors.put(error)


@contextmanager
def free_gpu(gpus: list[str], locks: Path) -> Iterator[str]:
    """Wait for a GPU that no other job with the same folder of locks holds."""
    while True:
        for gpu in gpus:
            lock = FileLock(locks / f".{gpu.replace(':', '')}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield gpu
                return
            finally:
                torch.cuda.empty_cache()  # joblib reuses this process, perhaps for another GPU
                lock.release()
        time.sleep(0.5)
