"""BMC and MC dropout together. It makes no passes of its own."""

from collections.abc import Sequence

from torch import Tensor

from bmc.methods.block_masking import BlockMasking
from bmc.methods.mc_dropout import MCDropout
from bmc.prediction import Prediction, ensemble


class Ensemble:
    """Runs both methods. For predictions that you have already, see `bmc.prediction.ensemble`."""

    name = "ensemble"

    def __init__(self, masking: BlockMasking, dropout: MCDropout) -> None:
        self.masking, self.dropout = masking, dropout

    def __call__(self, images: Tensor, ids: Sequence[str] | None = None) -> Prediction:
        return ensemble(self.masking(images, ids), self.dropout(images, ids))
