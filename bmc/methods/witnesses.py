"""One plain pass gives the class, and five second opinions say how far to trust it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bmc.engine.logits import scoring
from bmc.engine.renormalising import Renormalised, count_layers
from bmc.methods.base import Method, require_flag
from bmc.methods.pixel_statistics import standardised
from bmc.methods.tally import Tally
from bmc.methods.vanilla import Vanilla
from bmc.methods.views import ZOOM, View
from bmc.models.classifier import Classifier
from bmc.scores.witnessing import support


class Witnesses(Method):
    """The plain pass's class, with the support that five other passes give it.

    Args:
        classifier: From `load_classifier`.
        flip: Whether a mirrored image keeps its class. By default, yes for colour images.
        **common: As for every `Method`.
    """

    name = "witnesses"
    title = "Witnesses"
    score = support
    provides = ("features", "roughness")

    def __init__(self, classifier: Classifier, flip: bool | None = None, **common: Any) -> None:
        super().__init__(classifier, **common)
        is_colour = classifier.preprocessing.channels == 3
        self.flip = is_colour if flip is None else require_flag("flip", flip)
        self._plain = Vanilla(classifier, **common)

    @property
    def settings(self) -> dict[str, Any]:
        return {"flip": self.flip}

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.provides if name in self._plain.outputs)

    def _prepare(self, network: nn.Module) -> None:
        self._plain._prepare(network)
        self._forward = self._whole(scoring(network))
        preprocessing = self.classifier.preprocessing
        blank = torch.zeros(1, preprocessing.channels, *preprocessing.size, device=self.device)
        layers = count_layers(lambda: self._forward(blank))
        self._renormalised = self._forward
        if layers:
            self._renormalised = self._whole(Renormalised(scoring(network), 0.2, layers))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        plain = self._plain._predict(inputs, ids)
        preprocessing, flip = self.classifier.preprocessing, self.flip
        even = preprocessing.normalise(standardised(preprocessing.restore(inputs)))
        scores = [
            self._forward(View(mirrored=flip)(even)),
            self._forward(View(1, 1, mirrored=flip)(inputs)),
            self._renormalised(View(-1, -1)(inputs)),
            self._renormalised(View(mirrored=flip)(inputs)),
            self._renormalised(View(zoom=ZOOM)(inputs)),
        ]
        others = self._log_probs(torch.stack([one[0] for one in scores], 1))
        passes = torch.cat([plain["log_probs"][:, None], others], 1)
        outputs = Tally.of(passes).summary(plain["label"])
        outputs["log_probs"] = passes.mean(1).log_softmax(1)
        return outputs | {name: plain[name] for name in self.outputs}
