"""Taking loaded batches through the methods, in steps that are sized by the clock."""

import logging
import platform
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from bmc import __version__
from bmc.errors import NotFiniteError
from bmc.methods.base import Method
from bmc.runner.batches import Batch
from bmc.runner.planning import Plan
from bmc.runner.progress import progress_bar, say
from bmc.runner.saving import PartBuffer
from bmc.runtime import device_name, power_of_two_below
from bmc.stopping import unwinding_on_sigterm
from bmc.store import Inference

log = logging.getLogger(__name__)

# Long enough to fill a GPU, and short enough for little to be lost with the step in progress.
STEP_SECONDS = 4.0


def next_step_size(images: int, seconds: float) -> int:
    """Images for the next step, given the last one's. Growth is capped, since timings are noisy."""
    return power_of_two_below(images * min(STEP_SECONDS / max(seconds, 1e-6), 8))


class Stepper:
    def __init__(self, methods: Mapping[Inference, Method], plan: Plan, buffer: PartBuffer) -> None:
        self.methods, self.plan, self.buffer = methods, plan, buffer
        self.computed = 0
        self.seconds = 0.0

    def prepare(self, description: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
        """Prepare the methods that have work for the classifier so described, and say how."""
        for inference, method in self.methods.items():
            if not any(inference in lacking for lacking in self.plan.work):
                continue
            with self._timed():
                method.prepare(description)
            found = method.provenance
            self.buffer.provenance[inference] = {**provenance, **_environment(method), **found}
            settings = "".join(f" {name}={value}" for name, value in inference.settings.items())
            path = f", {found['path']} path" if "path" in found else ""
            reason = f" ({found['reason']})" if found.get("reason") else ""
            say(f"{method.name}{settings}: {method.device}, {method.arithmetic}{path}{reason}")

    @unwinding_on_sigterm()
    def consume(self, batches: Iterable[Batch], description: str) -> None:
        """Whatever ends this, Ctrl-C and SIGTERM included, the finished steps are saved."""
        groups = list(self.plan.work)
        step_sizes = [1] * len(groups)
        total = sum(map(len, self.plan.work.values()))
        try:
            with progress_bar(total=total, desc=description, unit="image") as bar:
                for batch in batches:
                    self._note_unreadable(batch)
                    bar.update(len(batch.unreadable))
                    start = 0
                    while start < len(batch.places):
                        step = slice(start, start + step_sizes[batch.group])
                        places, before = batch.places[step], self.seconds
                        self._step(
                            groups[batch.group], places, batch.pixels[step], batch.identities[step]
                        )
                        step_sizes[batch.group] = next_step_size(len(places), self.seconds - before)
                        start = step.stop
                        bar.update(len(places))
                        self.buffer.save_if_due()
        finally:
            self.buffer.save()

    def _step(
        self,
        lacking: Sequence[Inference],
        places: np.ndarray,
        pixels: torch.Tensor,
        identities: Sequence[str],
    ) -> None:
        with self._timed():
            pixels = pixels.to(self.methods[lacking[0]].device, non_blocking=True)
        for inference in lacking:
            before = self.seconds
            try:
                with self._timed():
                    prediction = self.methods[inference](pixels, identities)
            except NotFiniteError as error:
                number, index = places[error.place]
                error.name = self.plan.listings[number].ids[index]
                raise
            self.buffer.add(inference, places, prediction, self.seconds - before)
        self.computed += len(places)

    def _note_unreadable(self, batch: Batch) -> None:
        for (number, index), reason in batch.unreadable:
            log.warning("Left out: %s", reason)
            image = self.plan.listings[number].ids[index]
            self.plan.unreadable[image] = reason
            self.buffer.add_unreadable(number, image)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


def _environment(method: Method) -> dict[str, Any]:
    """Stores get published, so this names no path, user or host."""
    return {
        "bmc": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": device_name(method.device),
        "batch_size": method.batch_size,
    }
