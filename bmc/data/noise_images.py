"""Uniform noise as out-of-distribution images."""

import numpy as np

from bmc.data.sets import Fit, ImageSet, Shape, digest, numbered
from bmc.draws import generator


class NoiseSet(ImageSet):
    """Drawn at the model's own size and channel count, since resizing would smooth it."""

    def __init__(self, count: int, shape: Shape, seed: int) -> None:
        super().__init__(numbered("", count))
        self._shape, self._seed = shape, seed

    def order(self, seed: int) -> np.ndarray:
        # Noise needs no shuffling, and in this order a larger count keeps the images of a smaller
        # one.
        return np.arange(len(self))

    def content_hash(self, index: int) -> str:
        return digest(self.ids[index], self._shape, self._seed)

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        draws = generator(self._seed, self.ids[index], "noise image")
        return draws.integers(256, size=self._shape, dtype=np.uint8)
