"""BMC and MC dropout together. It makes no passes of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from bmc.methods.block_masking import BlockMasking
from bmc.methods.mc_dropout import MCDropout
from bmc.prediction import Prediction
from bmc.scores import MethodCard
from bmc.scores.masking import ensemble, with_dropout


class Ensemble:
    """BMC's class, scored by the mean of Eq. 2 and MC dropout's probability for that class.

    Args:
        masking: The BMC half, whose α and σ scale apply.
        dropout: The MC dropout half.
    """

    name = "ensemble"

    def __init__(self, masking: BlockMasking, dropout: MCDropout) -> None:
        self.masking, self.dropout = masking, dropout

    @property
    def card(self) -> MethodCard:
        outputs = (*BlockMasking.provides, *ensemble.needs)
        return MethodCard("Ensemble", ensemble.name, (self.name,), outputs, BlockMasking.defaults)

    @property
    def score_settings(self) -> dict[str, Any]:
        values = {name: getattr(self.masking, name) for name in ensemble.settings}
        return {k: v for k, v in values.items() if BlockMasking.defaults.get(k) != v}

    def __call__(self, images: Tensor, ids: Sequence[str] | None = None) -> Prediction:
        """As for any `Method`."""
        joined = with_dropout(self.masking(images, ids), self.dropout(images, ids))
        return replace(joined, confidence=self.card.own_score(self.score_settings)(joined))
