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
from bmc.engine.capture import data_inputs, shape
from bmc.engine.compiled import CompiledConvolution
from bmc.engine.fusion import weights_of
from bmc.engine.lowering import MANY_VARIANTS, STREAMED, Stage, gathered_work
from bmc.engine.regions import Region
from bmc.files import cache_folder, written_atomically

TIMED_DEVICES = {"cuda"}
SATURATED = 0.85  # from this share of reached pixels on, whole maps may be quicker


def cuts_to_time(stages: Sequence[Stage]) -> list[int]:
    """How many stages to run on reached pixels: all, or those before the maps are saturated."""
    saturated = (i for i, stage in enumerate(stages) if stage.region.share >= SATURATED)
    return sorted({len(stages), next(saturated, len(stages))} - {0, 1}, reverse=True)


def cheapest_cut(stages: Sequence[Stage]) -> int:
    """The same by count, for a CPU. 1, the input alone, if whole maps are cheaper throughout."""
    savings = [0.0, *itertools.accumulate(_whole(one) - _reached(one) for one in stages[1:])]
    position = {node: index for index, stage in enumerate(stages) for node in stage.nodes}
    for index, stage in enumerate(stages[1:], 1):  # maps that are read after a cut are made whole
        last_reader = max(position.get(user, len(stages)) for user in stage.node.users)
        for later in range(index, last_reader):
            savings[later] -= STREAMED * math.prod(shape(stage.node))
    if max(savings) <= 0:
        return 1
    # Of near equals the latest, since smaller maps let what follows run in larger batches.
    slack = 0.02 * (sum(map(_whole, stages[1:])) - max(savings))
    return 1 + max(index for index, saved in enumerate(savings) if saved >= max(savings) - slack)


def _whole(stage: Stage) -> float:
    read = (source for node in stage.nodes for source in data_inputs(node))
    values = sum(math.prod(shape(node)) for node in (*read, *stage.nodes))
    work = stage.region.area * sum(map(weights_of, stage.nodes)) + STREAMED * values
    if isinstance(stage.operation, CompiledConvolution):
        whole = Region.whole(shape(stage.node)[2:])
        return min(work, stage.operation.work(whole, runtime.cached_batch(values)))
    return work


def _reached(stage: Stage) -> float:
    assert stage.operation is not None
    if isinstance(stage.operation, CompiledConvolution):
        return stage.operation.work(stage.region, MANY_VARIANTS)
    return stage.region.mean_pixels * gathered_work(stage.nodes, stage.operation, stage.sources)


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
