"""Test-time augmentation: the mean softmax over flipped, shifted and zoomed views."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bmc.engine.grid import require_count
from bmc.engine.logits import scoring
from bmc.errors import BmcError
from bmc.methods.base import Method, require_flag
from bmc.methods.tally import Tally
from bmc.methods.views import all_views
from bmc.models.classifier import Classifier


class TTA(Method):
    """The class with the highest mean probability over the views, and that probability.

    Args:
        classifier: From `load_classifier`.
        views: Passes an image, the plain one included: up to 16, or 8 without `flip`.
        flip: Whether a mirrored image keeps its class, as by default. Digits and text do not.
        **common: As for every `Method`.
    """

    name = "tta"
    title = "TTA"

    def __init__(
        self, classifier: Classifier, views: int = 6, flip: bool | None = None, **common: Any
    ) -> None:
        super().__init__(classifier, **common)
        require_count("views", views)
        self.views, self.flip = views, flip is None or require_flag("flip", flip)
        if views > (most := len(all_views(self.flip))):
            raise BmcError(f"views must be at most {most} with flip={self.flip}, not {views}")

    @property
    def settings(self) -> dict[str, Any]:
        return {"views": self.views, "flip": self.flip}

    def _prepare(self, network: nn.Module) -> None:
        self._forward = self._whole(scoring(network))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        scores = [self._forward(view(inputs))[0] for view in all_views(self.flip)[: self.views]]
        return Tally.of(self._log_probs(torch.stack(scores, 1))).summary()
