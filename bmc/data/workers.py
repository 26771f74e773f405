"""A `DataLoader`'s batches, with the death of a worker as one plain error."""

import signal
import sys
import warnings
from collections.abc import Generator, Iterable
from multiprocessing.connection import wait

from bmc.errors import BmcError
from bmc.stopping import handling

# Python's default, forkserver, would import torch anew in each worker and cannot send it a user's
# lambda. Inside a joblib job the default is loky, which a DataLoader cannot use.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def watched[Batch](loader: Iterable[Batch]) -> Generator[Batch, None, None]:
    """The loader's batches. Its workers end when this does, so close it when done."""
    with warnings.catch_warnings():
        # Forking beside threads is safe here: they are PyTorch's and tqdm's, whose locks no worker
        # takes.
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        batches = iter(loader)
    workers = getattr(batches, "_workers", [])  # PyTorch offers no public way to them
    # When a worker dies, PyTorch's SIGCHLD handler raises wherever the main process happens to be,
    # even in the middle of a save. With it off, the loader raises at the next batch instead.
    with handling({signal.SIGCHLD: lambda *_: None} if workers else {}):
        try:
            yield from batches
        except (RuntimeError, OSError, EOFError) as error:
            ended = wait([worker.sentinel for worker in workers], timeout=1) if workers else []
            for worker in (worker for worker in workers if worker.sentinel in ended):
                worker.join()
                raise BmcError(_obituary(worker.exitcode)) from error
            raise
        finally:
            for worker in workers:
                worker.terminate()
                worker.join()


def _obituary(exit_code: int) -> str:
    cause = f"exit status {exit_code}"
    if exit_code < 0:
        usual = {
            signal.SIGKILL: ", usually for lack of memory",
            signal.SIGBUS: ": /dev/shm is full",
        }
        cause = signal.Signals(-exit_code).name + usual.get(signal.Signals(-exit_code), "")
    return (
        f"A process that decodes images died ({cause}). What was finished is kept. "
        "Run the same command again, with fewer workers or 0 if it dies again."
    )
