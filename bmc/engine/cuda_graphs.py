"""Replay a fixed sequence of kernels with one launch."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)


class Recorder:
    """Makes recordings that share their memory, and so must not run at the same time."""

    def __init__(self, device: torch.device) -> None:
        # All recordings use one stream, since freed memory is reused only by the stream that
        # allocated it.
        self.stream = torch.cuda.Stream(device)
        # The last graph is kept alive so that the next one can share its memory pool.
        self.latest: torch.cuda.CUDAGraph | None = None
        self.works = True

    def record(
        self, function: Callable[..., Tensor], inputs: Sequence[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Tensor] | None:
        """The graph and its output; None for a function that, say, waits for the host."""
        graph, pool = torch.cuda.CUDAGraph(), self.latest.pool() if self.latest else None
        try:
            with torch.cuda.stream(self.stream):
                # Thread-local, because a data loader's thread goes on pinning memory meanwhile.
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    output = function(*inputs)
                finally:
                    graph.capture_end()
        except torch.OutOfMemoryError:
            raise  # the caller halves its batch
        except RuntimeError as error:
            log.warning("Going on without CUDA graphs: %s", str(error).partition("\n")[0])
            self.works = False
            return None
        self.latest = graph
        return graph, output


class Replayed:
    """Calls `function` the first time, which compiles its kernels, and a recording from then on."""

    def __init__(self, function: Callable[..., Tensor], recorder: Recorder) -> None:
        self.function, self.recorder = function, recorder
        self.is_warm = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self.is_warm and self.graph is None and self.recorder.works:
            self.inputs = [tensor.clone() for tensor in inputs]
            if recording := self.recorder.record(self.function, self.inputs):
                self.graph, self.output = recording
        if self.graph is None:
            self.is_warm = True
            return self.function(*inputs)
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        self.graph.replay()
        return self.output.clone()
