"""One plain pass gives the class, and five second opinions say how far to trust it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bmc.engine.logits import scoring
from bmc.engine.renormalising import Renormalised, meets_batch_norm
from bmc.methods.base import Method, require_flag
from bmc.methods.pixel_statistics import standardised, stretched
from bmc.methods.tally import Tally
from bmc.methods.vanilla import Vanilla
from bmc.methods.views import ZOOM, View
from bmc.models.catalogue import CATALOGUE
from bmc.models.classifier import Classifier
from bmc.scores.witnessing import support

SHARES = (0.4, 0.4, 0.2)
"""Of the image's own statistics, in the first BatchNorm of the last three passes."""
RIVALS = 5
"""Classes that the label is weighed against. The many unlikely ones would only dilute it."""
CAUTION = 0.4
"""Standard deviations over the passes that are taken off the label's lead over a rival."""
_OF_PLAIN_PASS = ("features", "roughness")
_LOWEST = -1e4  # stands in for the −inf of a class that the network rules out


def is_for_photographs(classifier: Classifier) -> bool:
    """Whether that is known: it is built in, or has as many classes as ImageNet."""
    is_built_in = classifier.name in CATALOGUE.keys() - {"digits_cnn"}
    is_large = classifier.num_classes >= 1000 and classifier.preprocessing.channels == 3
    return is_built_in or is_large


class Witnesses(Method):
    """The plain pass's class, with the support that five other passes give it.

    They see the image mirrored, shifted, zoomed or with its contrast restored, and in three of them
    BatchNorm partly follows the image's own statistics. `log_probs` is of their mean logits.

    Args:
        classifier: From `load_classifier`.
        flip: Whether a mirrored image keeps its class. By default, only if the network is known to
            be for photographs.
        **common: As for every `Method`.
    """

    name = "witnesses"
    title = "Witnesses"
    score = support
    provides = (*support.needs, *_OF_PLAIN_PASS)

    def __init__(self, classifier: Classifier, flip: bool | None = None, **common: Any) -> None:
        super().__init__(classifier, **common)
        known = is_for_photographs(classifier)
        self.flip = known if flip is None else require_flag("flip", flip)
        # A photograph's usual contrast would be foreign to a network for scans or digits.
        self._contrast = standardised if known else stretched
        self._plain = Vanilla(classifier, **common)

    @property
    def settings(self) -> dict[str, Any]:
        return {"flip": self.flip, "contrast": self._contrast.__name__}

    @property
    def outputs(self) -> tuple[str, ...]:
        return (*support.needs, *(name for name in _OF_PLAIN_PASS if name in self._plain.outputs))

    def _prepare(self, network: nn.Module) -> None:
        self._plain._prepare(network)
        preprocessing = self.classifier.preprocessing
        blank = torch.zeros(1, preprocessing.channels, *preprocessing.size, device=self.device)
        forwards = [self._plain._forward] * len(SHARES)
        if meets_batch_norm(scoring(network), blank):
            by_share = {s: self._whole(Renormalised(scoring(network), s)) for s in set(SHARES)}
            forwards = [by_share[share] for share in SHARES]
        mirror = View(mirrored=True) if self.flip else View(-1, 1)
        views = View(-1, -1), mirror, View(zoom=ZOOM)
        self._renormalised = list(zip(forwards, views, strict=True))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        plain = self._plain._predict(inputs, ids)
        preprocessing = self.classifier.preprocessing
        levelled = preprocessing.normalise(self._contrast(preprocessing.restore(inputs)))
        scores = [
            self._plain._forward((View(mirrored=True) if self.flip else View(1, -1))(levelled))[0],
            self._plain._forward(View(1, 1, mirrored=self.flip)(inputs))[0],
            *(forward(view(inputs))[0] for forward, view in self._renormalised),
        ]
        others = self._log_probs(torch.stack(scores, 1))
        passes = torch.cat([plain["log_probs"][:, None], others], 1)
        kept = {name: plain[name] for name in _OF_PLAIN_PASS if name in plain}
        outputs = Tally.of(passes).summary(plain["label"]) | testimony(passes, plain["label"])
        # Averaged logits keep how high the class stands, which tells foreign images apart.
        outputs["log_probs"] = passes.clamp(min=_LOWEST).mean(1).log_softmax(1)
        return outputs | kept


def testimony(passes: Tensor, label: Tensor) -> dict[str, Tensor]:
    """What `support` reads, from log-probabilities [N, passes, classes] and the labels [N].

    The second pass is the one with restored contrast.
    """
    passes = passes.clamp(min=_LOWEST)
    ranking = passes.mean(1).scatter(1, label[:, None], math.inf)
    classes = ranking.topk(min(1 + RIVALS, passes.shape[2])).indices  # the label, then its rivals
    shortlist = passes.gather(2, classes[:, None].expand(-1, passes.shape[1], -1))
    own, leads = shortlist[:, :, 0], shortlist[:, :, :1] - shortlist[:, :, 1:]
    cautious_leads = leads.mean(1) - CAUTION * leads.std(1, correction=0)  # [N, rivals]
    return {
        "pooled_odds": -(-cautious_leads).logsumexp(1),
        "best_support": own.amax(1).exp(),
        "contrast_support": own[:, 1].exp(),
    }
