"""Forward passes over whole images, for every method that slides no mask."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.engine import networks
from bmc.engine.capture import capture
from bmc.engine.checking import MismatchError, probe_pixels, usual_range
from bmc.engine.fusion import fuse, results_of
from bmc.engine.lanes import lane_count, side_by_side
from bmc.engine.logits import dtype_of
from bmc.engine.segments import batched

log = logging.getLogger(__name__)

# Fusing takes about as long as it saves on this many pixels, whatever the network.
PIXELS_THAT_REPAY_FUSING = 100 * 224 * 224


class WholeForward:
    """Runs a network in batches that suit its device. It is never changed.

    Args:
        network: From [N,C,H,W] to a tensor or a tuple of them, each with one row an image.
        size: The height and width of its input.
        precision: `fp32`, `fp16` or `bf16`.
        batch_size: The most images that run at once. By default, chosen for the device.
        path: `plain` runs the network as it is. `dense` and `sparse` run a fused snapshot of it,
            once that has agreed with it on real inputs. `auto` starts with the network on
            channels-last maps, and goes dense when the job has proved long enough, but only in true
            float32: elsewhere an image's numbers would visibly depend on its place in the job.
    """

    def __init__(
        self,
        network: nn.Module,
        size: tuple[int, int],
        precision: str,
        batch_size: int | None,
        path: str = "auto",
    ) -> None:
        self.network, self.device = network, networks.device_of(network)
        self._dtype = runtime.DTYPES[precision]
        self._arithmetic = runtime.arithmetic(precision, self.device)
        self._batch_size = batch_size or math.inf
        self.batch = int(min(runtime.guessed_batch(self.device, size), self._batch_size))
        self._layout = torch.contiguous_format if path == "plain" else torch.channels_last
        self._fused: Callable[[Tensor], Sequence[Tensor]] | None = None
        self._images_until_fusing = 0.0 if path in ("dense", "sparse") else math.inf
        is_float32 = self._arithmetic == "fp32" and dtype_of(network) == torch.float32
        if path == "auto" and is_float32:
            self._images_until_fusing = PIXELS_THAT_REPAY_FUSING / math.prod(size)
        runtime.keep_freed_memory()

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        """The network's outputs for [N,C,H,W] inputs, which are left as they are."""

        def attempt(batch: int) -> list[Tensor]:
            run, lanes = (self._fused, lane_count(self.device)) if self._fused else (self._eager, 1)
            shares = inputs.tensor_split(min(lanes, len(inputs)))
            jobs = [[partial(run, chunk) for chunk in share.split(batch)] for share in shares]
            return [torch.cat(parts) for parts in zip(*side_by_side(jobs), strict=True)]

        with networks.evaluating(self.network), runtime.autocast(self.device, self._dtype):
            self._images_until_fusing -= len(inputs)
            if self._images_until_fusing < 0:
                self._images_until_fusing = math.inf
                try:
                    self._fuse(inputs[[0, -1]])
                except Exception as error:  # the eager passes will show a fault of the network's
                    log.warning("Running the network unfused, which is slower: %.200s", error)
            outputs, self.batch = runtime.halving_on_oom(attempt, self.batch)
        return outputs

    def _eager(self, chunk: Tensor) -> Sequence[Tensor]:
        try:  # on a copy, since a network may write to its input
            outputs = self.network(chunk.clone(memory_format=self._layout))
        except (RuntimeError, AssertionError) as error:
            if self._layout == torch.contiguous_format or isinstance(error, torch.OutOfMemoryError):
                raise
            self._layout = torch.contiguous_format  # as a network that calls view() needs
            return self._eager(chunk)
        return (outputs,) if isinstance(outputs, Tensor) else outputs

    def _fuse(self, pair: Tensor) -> None:
        with runtime.autocast(self.device, torch.float32):
            graph = capture(networks.in_float32(self.network), [pair.contiguous()])
            # On a fixed image, so that no result depends on the job's first one.
            example = usual_range(probe_pixels(pair.shape[1], (pair.shape[2], pair.shape[3])))
            fuse(graph, self._dtype, [example.to(pair)])
        image = graph.find_nodes(op="placeholder")
        fused, batch = batched(image, results_of(graph), self.device, self._batch_size)
        for found, expected in zip(fused(pair), self._eager(pair), strict=True):
            difference = networks.relative_error(found, expected)
            if not difference <= networks.ALLOWED_ERROR[self._arithmetic]:
                raise MismatchError(f"its fused graph is off by {difference:.1e} of the top value")
        self._fused, self.batch = fused, batch
