"""One plain pass, with its logits and features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bmc.engine.heads import WithHead
from bmc.engine.logits import scoring
from bmc.methods.base import Method
from bmc.methods.pixel_statistics import roughness
from bmc.methods.tally import Tally


class Vanilla(Method):
    """The largest softmax value. It takes the arguments of every `Method`.

    It keeps `logits` and `features`, the input of the last weighted layer, if the network has them,
    and the `roughness` of the pixels.
    """

    name = "vanilla"
    title = "Vanilla"
    provides = ("logits", "features", "roughness")

    @property
    def outputs(self) -> tuple[str, ...]:
        reading = self.classifier.reading
        # A subclass that reshapes the distribution no longer has the network's logits.
        is_unchanged = type(self)._log_probs is Method._log_probs
        sources = {"logits": reading.logits if is_unchanged else None, "features": reading.head}
        return (*(name for name, source in sources.items() if source is not None), "roughness")

    def _prepare(self, network: nn.Module) -> None:
        head = self.classifier.reading.head
        self._forward = self._whole(scoring(network) if head is None else WithHead(network, head))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        scores, *at_head = self._forward(inputs)
        outputs = Tally.of(self._log_probs(scores)[:, None]).summary()
        outputs["roughness"] = roughness(self.classifier.preprocessing.restore(inputs))
        if at_head:
            outputs["features"] = at_head[0]
        if "logits" in self.outputs:
            logits = scores if self.classifier.reading.logits == "output" else at_head[1]
            # A single logit z is the pair ±z/2, which favours neither class.
            outputs["logits"] = (
                torch.cat([-logits, logits], 1) / 2 if logits.shape[1] == 1 else logits
            )
        return outputs
