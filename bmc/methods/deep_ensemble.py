"""A deep ensemble: the mean softmax of several trainings of one architecture."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bmc.engine import networks
from bmc.engine.logits import scoring
from bmc.errors import BmcError, MissingError
from bmc.methods.base import Method
from bmc.methods.tally import Tally
from bmc.models.checkpoints import load_state, read_state
from bmc.models.classifier import Classifier


class DeepEnsemble(Method):
    """The class with the highest mean probability over the members, and that probability.

    Args:
        classifier: Gives the architecture and the preprocessing. Its own weights take part only
            if they are among the members.
        members: Two or more checkpoints of that architecture.
        **common: As for every `Method`.
    """

    name = "deep_ensemble"
    title = "Deep ensemble"

    def __init__(
        self, classifier: Classifier, members: Sequence[str | Path], **common: Any
    ) -> None:
        super().__init__(classifier, **common)
        if isinstance(members, str | Path) or not members or len(members) < 2:
            raise BmcError(
                f"members is a list of two or more checkpoints, as in [a.pt,b.pt], not {members!r}"
            )
        self._members: dict[str, nn.Module] = {}
        for path in (Path(str(member)).expanduser() for member in members):
            member = _loaded(classifier, path)
            if (weights := member.weights_hash) in self._members:
                raise BmcError(f"{path} has the same weights as an earlier member. List each once.")
            self._members[weights] = member.network

    @property
    def settings(self) -> dict[str, Any]:
        # Known by their content, whatever their names and order.
        digest = hashlib.sha256(" ".join(sorted(self._members)).encode()).hexdigest()
        return {"members": len(self._members), "weights": digest[:12]}

    def _prepare(self, network: nn.Module) -> None:
        members = (self._members[key].to(self.device) for key in sorted(self._members))
        self._forwards = [self._whole(scoring(member)) for member in members]

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        scores = [forward(inputs)[0] for forward in self._forwards]
        return Tally.of(self._log_probs(torch.stack(scores, 1))).summary()


def _loaded(classifier: Classifier, path: Path) -> Classifier:
    if not path.is_file():
        raise MissingError(f"There is no weights file at {path}, which is named as a member.")
    network = networks.copied(classifier.network)
    load_state(network, read_state(path), path)
    return replace(classifier, network=network)
