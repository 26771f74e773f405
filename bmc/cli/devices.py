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

from bmc.cli.launch import raise_errors, result_or_error
from bmc.cli.run_job import build, run_job
from bmc.cli.run_settings import RunSettings, as_list
from bmc.errors import BmcError
from bmc.runtime import all_gpus, default_workers, resolve_device, share_threads


def run_on_devices(settings: RunSettings) -> float:
    """Returns the seconds spent in the methods; of shards side by side, the longest."""
    if settings.devices is not None:
        shards = shards_by_device(settings)
        if len(shards) == 1:
            return run_job(shards[0])
        # Downloads and mistakes happen here, once, instead of in every shard.
        pipeline, benchmark = build(shards[0])
        benchmark.sets(settings.splits, model=pipeline.classifier, limit=1)
        return _run_side_by_side(shards)
    hydra = HydraConfig.get()
    is_joblib_job = hydra.mode == RunMode.MULTIRUN and "joblib" in hydra.launcher["_target_"]
    if is_joblib_job and settings.device == "auto" and (gpus := all_gpus()):
        with free_gpu(gpus, Path(hydra.runtime.output_dir).parent) as gpu:
            return run_job(_placed(settings, gpu, len(gpus)))
    return run_job(settings)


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


def _run_side_by_side(shards: list[RunSettings]) -> float:
    """One process a shard. On Linux they stop with this one, however it ends."""
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    running = torch.multiprocessing.spawn(_run_shard, (shards, results), len(shards), join=False)
    try:
        while not running.join():
            pass
    except torch.multiprocessing.ProcessExitedException as error:
        raise BmcError(f"{error}. Run the same command again to go on.") from error
    finally:
        for process in running.processes:
            process.terminate()  # each saves what it has
        for process in running.processes:
            process.join()
    outcomes = [results.get() for _ in shards if not results.empty()]
    raise_errors(outcomes)
    if len(outcomes) < len(shards):
        raise KeyboardInterrupt  # a shard that is interrupted ends quietly, with no result
    return max(outcomes)


def _run_shard(index: int, shards: list[RunSettings], results: SimpleQueue) -> None:
    share_threads(len(shards))
    results.put(result_or_error(run_job, shards[index]))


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
