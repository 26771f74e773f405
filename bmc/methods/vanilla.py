"""The largest softmax value of one plain pass."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.engine import networks
from bmc.engine.logits import scoring
from bmc.methods.base import Method
from bmc.methods.tally import Tally


class Vanilla(Method):
    name = "vanilla"
    title = "Vanilla"

    def _prepare(self, network: nn.Module) -> None:
        self._network = scoring(network)
        size = self.classifier.preprocessing.size
        self._batch = self._capped(runtime.guessed_batch(self.device, size))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        def outputs(batch: int) -> Tensor:
            chunks = inputs.contiguous().split(batch)
            return torch.cat([self._network(chunk) for chunk in chunks])

        dtype = runtime.DTYPES[self.precision]
        with networks.evaluating(self._network), runtime.autocast(self.device, dtype):
            result, self._batch = runtime.halving_on_oom(outputs, self._batch)
        log_probs = self._log_probs(result)
        tally = Tally(len(inputs), self.classifier.num_classes, self.device)
        tally.add(log_probs[:, None])
        return tally.summary(tally.most_probable())
