"""MC dropout (Gal and Ghahramani, 2016): the mean softmax of passes with dropout on."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.draws import generator
from bmc.engine import networks
from bmc.engine.belongings import left_as_found
from bmc.engine.capture import CaptureError
from bmc.engine.checking import probe_pixels
from bmc.engine.grid import require_count
from bmc.engine.splitting import Split, split_before_second_input
from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError
from bmc.methods.base import Method, require_between
from bmc.methods.dropout_sites import PLACEMENTS, Site, WithDropout, find_sites
from bmc.methods.tally import Tally
from bmc.models.classifier import Classifier

log = logging.getLogger(__name__)


class MCDropout(Method):
    """BatchNorm stays in evaluation mode, and everything before the first dropout runs once.

    `placement` is `trained` (the network's own dropout layers, at `rate`), `classifier` (before
    the final layer), `every_layer`, or `auto`: the first of these that the network allows.
    """

    name = "mc_dropout"
    title = "MC dropout"

    def __init__(
        self,
        classifier: Classifier,
        passes: int = 128,
        rate: float = 0.1,
        placement: str = "auto",
        **common: Any,
    ) -> None:
        super().__init__(classifier, **common)
        require_count("passes", passes)
        if placement not in PLACEMENTS:
            raise BmcError(f"placement must be one of {', '.join(PLACEMENTS)}, not {placement!r}")
        self.passes, self._asked = passes, placement
        self.rate = require_between("the dropout rate", rate, 0, 1, ends=False)

    @cached_property
    def _placed(self) -> tuple[str, list[Site]]:
        return find_sites(self.classifier, self._asked)

    def follow(self, description: Mapping[str, Any]) -> None:
        with NETWORK_LOCK:
            vars(self).pop("_placed", None)  # the network's layers may have changed
            super().follow(description)

    @property
    def settings(self) -> dict[str, Any]:
        return {"passes": self.passes, "rate": self.rate, "placement": self._placed[0]}

    def _prepare(self, network: nn.Module) -> None:
        sampled = WithDropout(network, self._placed[1], self.rate, self.seed)
        preprocessing = self.classifier.preprocessing
        batch = runtime.guessed_batch(self.device, preprocessing.size)
        self._split = Split(lambda x: [x.contiguous()], _whole(sampled), batch, batch)
        self.provenance = {"path": "plain", "reason": "as asked"}
        if self.engine_path != "plain":
            self._share_early_layers(sampled)
        self._batch = self._capped(self._split.rest_batch)

    def _share_early_layers(self, sampled: WithDropout) -> None:
        preprocessing = self.classifier.preprocessing
        pixels = probe_pixels(preprocessing.channels, preprocessing.size)
        images = preprocessing.normalise(pixels.to(self.device)).contiguous()
        draws = self._draws(["first", "second"])[:, 0]
        try:
            with left_as_found(sampled), networks.evaluating(sampled):
                self._split = split_before_second_input(sampled, images, draws, self.precision)
            self.provenance = {"path": "shared", "reason": "layers before dropout run once"}
        except Exception as error:  # whole passes will show a fault of the network's own
            cause = str(error) if isinstance(error, CaptureError) else f"{error!r:.200}"
            self.provenance["reason"] = f"the network cannot be split ({cause})"
            log.warning("MC dropout makes whole passes: %s", self.provenance["reason"])

    def _draws(self, ids: Sequence[str]) -> Tensor:
        """[images, passes, sites, 2]. Fewer passes are a prefix of more."""
        shape = (self.passes, len(self._placed[1]), 2)
        draws = [
            generator(self.seed, name, "masks").integers(-(2**31), 2**31, shape, np.int32)
            for name in ids
        ]
        return self._send(torch.from_numpy(np.stack(draws)))

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        tally, self._batch = runtime.halving_on_oom(
            lambda batch: self._sample(inputs, ids, batch), self._batch
        )
        return tally.summary()

    def _sample(self, inputs: Tensor, ids: Sequence[str], batch: int) -> Tally:
        tally = Tally(len(inputs), self.classifier.num_classes, self.device)
        dtype = runtime.DTYPES[self.precision]
        shared_batch, together = min(batch, self._split.shared_batch), max(1, batch // self.passes)
        for start in range(0, len(inputs), shared_batch):
            with runtime.autocast(self.device, dtype):
                shared = self._split.shared(inputs[start : start + shared_batch])
            draws = self._draws(ids[start : start + shared_batch])
            for first in range(0, len(draws), together):
                images = slice(first, first + together)
                for chunk in draws[images].split(batch, dim=1):  # [images, passes, sites, 2]
                    count, passes = chunk.shape[:2]
                    repeated = [_repeated(values[images], passes) for values in shared]
                    with runtime.autocast(self.device, dtype):
                        outputs = self._split.rest(*repeated, chunk.flatten(0, 1))[0].float()
                    rows = slice(start + first, start + first + count)
                    tally.add(self._log_probs(outputs).unflatten(0, (count, passes)), rows)
        return tally


def _repeated(values: Tensor, times: int) -> Tensor:
    """Each image `times` over. One image needs no copy."""
    return values[:, None].expand(-1, times, *values.shape[1:]).flatten(0, 1)


def _whole(sampled: WithDropout) -> Callable[..., list[Tensor]]:
    def run(images: Tensor, draws: Tensor) -> list[Tensor]:
        with networks.evaluating(sampled):
            return [sampled(images.clone(), draws)]  # the network may write to its input

    return run
