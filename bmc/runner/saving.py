"""Holding predictions until there are enough, or they are old enough, to make parts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bmc.prediction import Prediction
from bmc.store import Inference, Listing, SetName, StoreWriter

# With the step in progress, this bounds the work that a kill can lose.
SAVE_SECONDS = 15.0
SAVE_BYTES = 32 * 2**20


class PartBuffer:
    def __init__(
        self, writer: StoreWriter, names: Sequence[SetName], listings: Sequence[Listing]
    ) -> None:
        self.writer, self.names, self.listings = writer, names, listings
        self.provenance: dict[Inference, dict[str, Any]] = {}
        self._held: dict[tuple[Inference, int], list[tuple[Listing, Prediction]]]
        self._held = defaultdict(list)
        self._unreadable: dict[int, list[str]] = defaultdict(list)
        self._bytes = 0
        self._saved_at = time.monotonic()

    def add(self, inference: Inference, places: np.ndarray, prediction: Prediction) -> None:
        columns = {name: values for name, values in vars(prediction).items() if values is not None}
        self._bytes += sum(values.nbytes for values in columns.values())
        for number in np.unique(places[:, 0]).tolist():
            rows = places[:, 0] == number
            images = self.listings[number].select(places[rows, 1].tolist())
            part = replace(prediction, **{name: values[rows] for name, values in columns.items()})
            self._held[inference, number].append((images, part))

    def add_unreadable(self, number: int, image: str) -> None:
        self._unreadable[number].append(image)

    def save_if_due(self) -> None:
        if self._bytes >= SAVE_BYTES or time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        for (inference, number), batches in list(self._held.items()):
            self.writer.append(inference, self.names[number], batches, self.provenance[inference])
            del self._held[inference, number]
        while self._unreadable:
            number, images = self._unreadable.popitem()
            self.writer.mark_unreadable(self.names[number], images)
        self._bytes = 0
        self._saved_at = time.monotonic()
