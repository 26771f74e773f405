"""Block masking confidence: the vote of an image's masked variants, scored by Eq. 2."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bmc.engine.forward import MaskedForward
from bmc.engine.grid import Grid, require_count
from bmc.errors import BmcError
from bmc.methods.base import Method, require_between
from bmc.methods.fills import FILLS, patches_of
from bmc.methods.tally import Tally
from bmc.models.classifier import Classifier
from bmc.runtime import power_of_two_below
from bmc.scores.masking import paper

FIRST_ROUND = 16  # fewer positions can all miss a small object, and stop at σ ≈ 0
# Standard errors by which the winner must lead. They assume random positions; spread ones err less.
VOTE_MARGIN = 1.25
LARGE_IMAGE = 128 * 128  # pixels from which one image's round keeps a CPU busy
KEPT_PROBABILITIES = {"cpu": 2**22, "cuda": 2**25}  # held until their images' votes are known


def settled(tally: Tally, positions: int, tolerance: float) -> Tensor:
    """[N] whether μ's standard error is within `tolerance`, and the vote no longer in doubt."""
    summary = tally.summary(tally.most_voted())
    used = tally.passes[:, 0]
    unseen = 1 - used / positions  # the correction for sampling without replacement
    first, second = tally.votes.topk(2).values.unbind(1)
    mean_is_known = summary["sigma"] * (unseen / (used - 1)).sqrt() <= tolerance
    return mean_is_known & (first - second >= VOTE_MARGIN * ((first + second) * unseen).sqrt())


class BlockMasking(Method):
    """The class that most variants vote for, scored by Eq. 2. By default, exactly the paper's.

    Args:
        classifier: From `load_classifier`.
        mask: The patch's side in pixels. By default, a tenth of the input's.
        hop: The distance between its positions. By default, half the mask.
        alpha: The weight of μ in Eq. 2.
        budget: An approximation: run only that many well-spread positions.
        tolerance: An approximation: stop an image once the standard error of μ is that small and
            the vote is settled.
        fill: What the mask shows: `noise`, `grey`, the image's `mean`, or a `blur` of it.
        sigma_scale: Multiplies σ in Eq. 2.
        **common: As for every `Method`.
    """

    name = "bmc"
    title = "BMC"
    score = paper
    provides = ("position_probs",)
    defaults: ClassVar = {"fill": "noise", "sigma_scale": 1}

    def __init__(
        self,
        classifier: Classifier,
        mask: int | None = None,
        hop: int | None = None,
        alpha: float = 0.5,
        budget: int | None = None,
        tolerance: float | None = None,
        fill: str = "noise",
        sigma_scale: float = 1,
        **common: Any,
    ) -> None:
        super().__init__(classifier, **common)
        size = classifier.preprocessing.size
        mask = max(1, round(min(size) / 10)) if mask is None else mask
        require_count("mask", mask)
        self.grid = Grid(size, mask, max(1, mask // 2) if hop is None else hop)
        self.alpha = require_between("alpha", alpha, 0, 1, ends=True)
        require_between("sigma_scale", sigma_scale, 0, math.inf, ends=False)
        if fill not in FILLS:
            raise BmcError(f"fill must be one of {', '.join(FILLS)}, not {fill!r}")
        self.fill, self.sigma_scale = fill, float(sigma_scale)
        if budget is not None:
            require_count("budget", budget)
        if tolerance is not None:
            require_between("tolerance", tolerance, 0, 1, ends=False)
        self.budget, self.tolerance = budget, tolerance

    @property
    def settings(self) -> dict[str, Any]:
        optional = {"budget": self.budget, "tolerance": self.tolerance}
        chosen = {name: value for name, value in optional.items() if value is not None}
        return {"mask": self.grid.mask, "hop": self.grid.hop, "fill": self.fill, **chosen}

    def _prepare(self, network: nn.Module) -> None:
        self.forward = MaskedForward(
            network,
            self.grid.size,
            self.grid.mask,
            self.grid.hop,
            self.precision,
            channels=self.classifier.preprocessing.channels,
            batch_size=self.batch_size,
            path=self.engine_path,
            emulate=True,  # or the constructor would have refused it
            normalise=self.classifier.preprocessing.normalise,
        )
        self.provenance = {"path": self.forward.path, "reason": self.forward.reason}
        self._rounds = [(spots, torch.tensor(spots, device=self.device)) for spots in self._plan()]

    def _plan(self) -> list[list[int]]:
        """The positions, in rounds after each of which an image may stop."""
        order = self.grid.spread_order[: self.budget]
        if self.tolerance is None:
            return [sorted(order)]
        rounds, done = [], 0
        while done < len(order):
            size = max(FIRST_ROUND, done // 2 // FIRST_ROUND * FIRST_ROUND)
            rounds.append(sorted(order[done : done + size]))
            done += size
        return rounds

    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        preprocessing = self.classifier.preprocessing
        patches = patches_of(self.fill, inputs, ids, self.grid.mask, self.seed, preprocessing)
        per_image = sum(len(spots) for spots, _ in self._rounds) * self.classifier.num_classes
        group = power_of_two_below(KEPT_PROBABILITIES[self.device.type] // per_image)
        if self.tolerance and inputs.is_cpu and math.prod(self.grid.size) >= LARGE_IMAGE:
            group = 1  # so that all its rounds share one clean pass
        parts = list(map(self._vote, inputs.split(group), patches.split(group)))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _vote(self, inputs: Tensor, patches: Tensor) -> dict[str, Tensor]:
        tally = Tally(len(inputs), self.classifier.num_classes, self.device)
        active = torch.arange(len(inputs), device=self.device)
        seen = []
        for spots, columns in self._rounds:
            log_probs = self._log_probs(self.forward(inputs[active], patches[active], spots))
            tally.add(log_probs, active)
            seen.append((active, columns, log_probs))
            if self.tolerance is not None:
                active = active[~settled(tally, len(self.grid), self.tolerance)[active]]
                if not len(active):
                    break

        label = tally.most_voted()
        position_probs = torch.full((len(inputs), len(self.grid)), math.nan, device=self.device)
        for rows, columns, log_probs in seen:
            voted = label[rows, None, None].expand(-1, len(columns), 1)
            position_probs[rows[:, None], columns] = log_probs.gather(2, voted)[:, :, 0].exp()
        return {**tally.summary(label), "position_probs": position_probs}
