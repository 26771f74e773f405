"""A network with its optimiser: one step of training or evaluation, with no wait for the device."""

from typing import Any

import torch
from torch import Tensor, nn

from bmc.errors import BmcError
from bmc.models.preprocessing import Preprocessing
from bmc.runtime import DTYPES, autocast
from bmc.training.recipe import Recipe
from bmc.training.team import Team


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision == "auto":
        if device.type != "cuda":
            return "fp32"
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if precision not in DTYPES:
        raise BmcError(f"precision is auto, {', '.join(DTYPES)}, not {precision!r}.")
    return precision


class Learner:
    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing,
        recipe: Recipe,
        team: Team,
        precision: str,
        cuda_graph: bool,
    ) -> None:
        self.network = network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._preprocessing, self._recipe, self._team = preprocessing, recipe, team
        self._dtype = DTYPES[precision]
        self._optimiser = recipe.optimiser_for(network)
        self._scaler = torch.amp.GradScaler(team.device.type, enabled=precision == "fp16")
        self._trained = network
        if team.size > 1:
            self._trained = nn.parallel.DistributedDataParallel(network)
        elif cuda_graph and team.device.type == "cuda":
            self._capture()

    def learn(self, pixels: Tensor, labels: Tensor, rate: float) -> Tensor:
        """One step on this process's share of a batch. Returns its mean loss."""
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        with autocast(self._team.device, self._dtype):
            logits = self._trained(self._preprocessing.normalise(pixels))
        loss = nn.functional.cross_entropy(logits.float(), labels)
        # Gradients are averaged over processes, whose shares of a batch may differ by one image.
        weight = len(labels) * self._team.size / self._recipe.batch_size
        self._scaler.scale(loss * weight).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        return loss.detach()

    @torch.no_grad()
    def count_correct(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """Over all processes, and in float32, as `bmc-run` will see the network."""
        logits = self.network(self._preprocessing.normalise(pixels))
        return self._team.summed((logits.argmax(1) == labels).sum())

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])

    def _capture(self) -> None:
        """Replay the passes of training as CUDA graphs: a small network waits on launches."""
        shape = (self._recipe.batch_size, *self._preprocessing.size, 3)
        pixels = torch.randint(256, shape, dtype=torch.uint8, device=self._team.device)
        inputs = self._preprocessing.normalise(pixels.permute(0, 3, 1, 2))
        fresh = {name: value.clone() for name, value in self.network.state_dict().items()}
        with autocast(self._team.device, self._dtype):
            torch.cuda.make_graphed_callables(self.network.train(), (inputs,))
        self.network.load_state_dict(fresh)  # Warming up moved BatchNorm's statistics.
