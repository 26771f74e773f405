"""Holding predictions until there are enough, or they are old enough, to make parts."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from bmc.data.sets import ImageSet
from bmc.prediction import Prediction
from bmc.runner.planning import set_name
from bmc.stopping import uninterrupted
from bmc.store import Inference, Listing, StoreWriter
from bmc.store.parquet import PART_BYTES

# With the step in progress, this bounds the work that a kill can lose.
SAVE_SECONDS = 15.0


class PartBuffer:
    def __init__(
        self, writer: StoreWriter, sets: Sequence[ImageSet], listings: Sequence[Listing]
    ) -> None:
        self.writer, self.sets, self.listings = writer, sets, listings
        self.provenance: dict[Inference, dict[str, Any]] = {}
        self._held: dict[tuple[Inference, int], list[tuple[Listing, Prediction]]]
        self._held = defaultdict(list)
        self._seconds: dict[tuple[Inference, int], list[float]] = defaultdict(list)
        self._unreadable: dict[int, list[str]] = defaultdict(list)
        self._bytes = 0
        self._saved_at = time.monotonic()

    def add(
        self, inference: Inference, places: np.ndarray, prediction: Prediction, seconds: float
    ) -> None:
        """`seconds` is what the method took for all these images."""
        self._bytes += sum(values.nbytes for values in prediction.arrays().values())
        for number in np.unique(places[:, 0]).tolist():
            rows = places[:, 0] == number
            images = self.listings[number].select(places[rows, 1].tolist())
            self._held[inference, number].append((images, prediction.take(rows)))
            self._seconds[inference, number].append(seconds / len(places))

    def add_unreadable(self, number: int, image: str) -> None:
        self._unreadable[number].append(image)

    def save_if_due(self) -> None:
        if self._bytes >= PART_BYTES or time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()

    @uninterrupted()
    def save(self) -> None:
        for (inference, number), batches in list(self._held.items()):
            images, provenance = self.sets[number], self.provenance[inference]
            self.writer.append(
                inference,
                set_name(images),
                batches,
                provenance,
                not images.published,
                self._seconds[inference, number],
            )
            del self._held[inference, number], self._seconds[inference, number]
        while self._unreadable:
            number, ids = self._unreadable.popitem()
            images = self.sets[number]
            self.writer.mark_unreadable(set_name(images), ids, not images.published)
        self._bytes = 0
        self._saved_at = time.monotonic()
