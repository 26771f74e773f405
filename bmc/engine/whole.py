"""Forward passes over whole images, for every method that slides no mask."""

import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.engine import networks


class WholeForward:
    """Runs a network in batches that suit its device. It is never changed.

    Args:
        network: From [N,C,H,W] to a tensor or a tuple of them, each with one row an image.
        size: The height and width of its input.
        precision: `fp32`, `fp16` or `bf16`.
        batch_size: The most images that run at once. By default, chosen for the device.
    """

    def __init__(
        self, network: nn.Module, size: tuple[int, int], precision: str, batch_size: int | None
    ) -> None:
        self.network, self.device = network, networks.device_of(network)
        self._dtype = runtime.DTYPES[precision]
        batch = runtime.guessed_batch(self.device, size)
        self.batch = min(batch, batch_size or batch)

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        """The network's outputs for [N,C,H,W] inputs, which are left as they are."""

        def attempt(batch: int) -> list[Tensor]:
            chunks = (self._outputs(chunk) for chunk in inputs.split(batch))
            return [torch.cat(parts) for parts in zip(*chunks, strict=True)]

        with networks.evaluating(self.network), runtime.autocast(self.device, self._dtype):
            outputs, self.batch = runtime.halving_on_oom(attempt, self.batch)
        return outputs

    def _outputs(self, chunk: Tensor) -> tuple[Tensor, ...]:
        # A copy, since a network may write to its input.
        outputs = self.network(chunk.clone(memory_format=torch.contiguous_format))
        return (outputs,) if isinstance(outputs, Tensor) else outputs
