"""A library's network, rebuilt with the classes and input channels of a checkpoint."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from bmc.models.checkpoints import State, load_state, renamed_for


def fitted(build: Callable[[int], nn.Module], state: State, weights: Path) -> nn.Module:
    """`build` makes the network for a number of classes. It is returned with `state` loaded."""
    network = build(1000)
    state = renamed_for(network, state, weights)
    classes = len(state[f"{_layers(network)[-1][0]}.weight"])
    if classes != 1000:
        network = build(classes)
    first_name, first = _layers(network)[0]
    kernel = state[f"{first_name}.weight"]
    if isinstance(first, nn.Conv2d) and kernel.shape[1:2] == (1,) and first.groups == 1:
        first.in_channels = 1
        first.weight = nn.Parameter(torch.empty_like(first.weight[:, :1]))
    for name, layer in _layers(network):
        # Fine-tuning often leaves an auxiliary head, which only training runs, at its old size.
        if name in ("AuxLogits.fc", "aux1.fc2", "aux2.fc2"):
            rows = len(state[f"{name}.weight"])
            layer.weight = nn.Parameter(torch.empty(rows, layer.weight.shape[1]))
            layer.bias = nn.Parameter(torch.empty(rows))
    load_state(network, state, weights)
    return network


def class_count(network: nn.Module) -> int:
    return len(_layers(network)[-1][1].weight)


def _layers(network: nn.Module) -> list[tuple[str, nn.Conv2d | nn.Linear]]:
    return [(n, m) for n, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)]
