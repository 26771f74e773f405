"""Everything that decides what a training run learns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from bmc.errors import BmcError


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    """Images a step, over all processes together."""
    learning_rate: float
    schedule: Sequence[Sequence[float]]
    """(share of the run, factor on the learning rate from there on), so it scales with epochs."""
    optimizer: str
    momentum: float
    """SGD's momentum, or Adam's β1."""
    weight_decay: float
    decayed: str
    dropout: float
    seed: int

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise BmcError(f"{name} is a whole number, {least} or more, not {value!r}.")
        for name in ("momentum", "weight_decay", "dropout"):
            if not _is_number(value := getattr(self, name)) or not 0 <= value < 1:
                raise BmcError(f"{name} is at least 0 and below 1, not {value!r}.")
        if not _is_number(self.learning_rate) or self.learning_rate <= 0:
            raise BmcError(f"learning_rate is a number above 0, not {self.learning_rate!r}.")
        for name, choices in (("optimizer", ("adam", "sgd")), ("decayed", ("all", "convolutions"))):
            if (value := getattr(self, name)) not in choices:
                raise BmcError(f"{name} is {' or '.join(choices)}, not {value!r}.")
        if not isinstance(self.schedule, Sequence) or not all(map(_is_drop, self.schedule)):
            raise BmcError(
                "schedule lists [share of the run, factor] pairs, such as [[0.5,0.1],[0.75,0.01]], "
                f"not {self.schedule}."
            )

    def rate_at(self, share: float) -> float:
        _, factor = max(
            ((start, f) for start, f in self.schedule if start <= share), default=(0, 1)
        )
        return self.learning_rate * factor

    def optimiser_for(self, network: nn.Module) -> torch.optim.Optimizer:
        decayed: list[nn.Parameter] = []
        spared: list[nn.Parameter] = []
        for parameter in network.parameters():
            (decayed if self.decayed == "all" or parameter.ndim == 4 else spared).append(parameter)
        groups: list[dict] = [
            {"params": decayed, "weight_decay": self.weight_decay},
            {"params": spared},
        ]
        if self.optimizer == "sgd":
            sgd = torch.optim.SGD(groups, self.learning_rate, self.momentum, fused=True)
            # Fused SGD leaves its momentum uninitialised if an fp16 overflow skips its first step.
            for parameter in network.parameters() if self.momentum else ():
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            return sgd
        # An epsilon of 1e-7 is Keras's default, not PyTorch's.
        return torch.optim.Adam(
            groups, self.learning_rate, (self.momentum, 0.999), 1e-7, fused=True
        )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_drop(pair: object) -> bool:
    return (
        isinstance(pair, Sequence)
        and len(pair) == 2
        and all(map(_is_number, pair))
        and 0 <= pair[0] <= 1
        and pair[1] > 0
    )
