"""Which candidate to run: by counting work on a CPU, and by a remembered trial on a GPU.

A CPU is shared with other programs, so a short trial there picks by chance, and a long one costs
more than it can save. On a GPU a trial takes milliseconds, and a count predicts little.
"""

import hashlib
import itertools
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import fx

from bmc import __version__, runtime
from bmc.engine.capture import shape
from bmc.engine.lowering import Stage
from bmc.engine.winograd import WinogradConvolution
from bmc.files import cache_folder, written_atomically

TIMED_DEVICES = {"cuda"}
SATURATED = 0.85  # from this share of reached pixels on, whole maps may be quicker

# What a CPU spends on one value, in the time of one multiplication. Read off profiles of ResNets.
_STREAMED, _GATHERED, _TRANSFORMED = 12, 25, 150


def cuts_to_time(stages: Sequence[Stage]) -> list[int]:
    """How many stages to run on reached pixels: all, or those before the maps are saturated."""
    saturated = (i for i, stage in enumerate(stages) if stage.region.share >= SATURATED)
    return sorted({len(stages), next(saturated, len(stages))} - {0, 1}, reverse=True)


def cheapest_cut(stages: Sequence[Stage]) -> int:
    """The same by count, for a CPU. 1, the input alone, if whole maps are cheaper throughout."""
    savings = [0.0, *itertools.accumulate(map(_saving, stages[1:]))]
    position = {stage.node: index for index, stage in enumerate(stages)}
    for index, stage in enumerate(stages[1:], 1):  # maps that are read after a cut are made whole
        last_reader = max(position.get(user, len(stages)) for user in stage.node.users)
        for later in range(index, last_reader):
            savings[later] -= _STREAMED * math.prod(shape(stage.node))
    return 1 + savings.index(max(savings))


def _saving(stage: Stage) -> float:
    assert stage.operation is not None
    layer, taps = stage.node.meta.get("layer"), stage.operation.taps
    products = layer.weight.numel() if layer else 0
    inputs = sum(source.channels for source in stage.sources)
    whole = products + _STREAMED * (inputs + stage.channels)
    if isinstance(stage.operation, WinogradConvolution):
        reached = products / 3 + _TRANSFORMED * (inputs + stage.channels)
    else:
        window = taps[0].shape[1] * taps[1].shape[1] if taps else 1
        reached = products + _GATHERED * (window * inputs + stage.channels)
    return stage.region.area * (whole - stage.region.share * reached)


class Memo:
    """The name of the candidate that won a trial. Only a hint: it is checked like any other.

    Its file is named after all that a trial depends on, so a stale one is never found.
    """

    def __init__(self, graph: fx.Graph, device: torch.device, *settings: object) -> None:
        nodes = [(node.name, shape(node), node.all_input_nodes) for node in graph.nodes]
        facts = nodes, runtime.device_name(device), torch.__version__, __version__, settings
        self._name = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    @property
    def _file(self) -> Path:
        return cache_folder() / "paths" / self._name

    def read(self, candidates: Collection[str]) -> str | None:
        with suppress(OSError, ValueError):
            if (name := self._file.read_text()) in candidates:
                return name
        return None

    def write(self, name: str) -> None:
        with suppress(OSError), written_atomically(self._file) as draft:  # it may be read-only
            draft.write_text(name)
