"""Replay a fixed sequence of kernels with one launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Replayed:
    """Calls `function` the first time, which compiles its kernels, and a recording from then on.

    Recordings that share a memory `pool` must not run at the same time.
    """

    def __init__(self, function: Callable[..., Tensor], pool: Any) -> None:
        self.function, self.pool = function, pool
        self.is_warm = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        with torch.cuda.device(inputs[0].device):
            if not self.is_warm:
                self.is_warm = True
                return self.function(*inputs)
            self.graph = self.graph or self._record(inputs)
            for fixed, given in zip(self.inputs, inputs, strict=True):
                fixed.copy_(given)
            self.graph.replay()
            return self.output.clone()

    def _record(self, inputs: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self.inputs = [tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            # Thread-local, because a data loader's thread goes on pinning memory meanwhile.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                self.output = self.function(*self.inputs)
            finally:
                graph.capture_end()
        return graph
