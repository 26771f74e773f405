"""A set of images that decodes nothing until asked, and the seeded order that subsamples follow."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from bmc.draws import generator
from bmc.errors import BmcError

Fit = Callable[[Image.Image], np.ndarray]  # a model's resize and crop: RGB image -> [H, W, C]
Shape = tuple[int, int, int]  # H, W, C of a model's input

NO_LABEL = -1


class ImageSet(ABC):
    """Clean images, one corruption at one level, or OOD images. Picklable and cheap to make."""

    split = "clean"  # clean | shift | ood
    corruption = ""
    severity = 0
    # shift: released | generated | generated_small; ood: noise, svhn or a folder's name
    origin = ""
    # Decides what seeds an image's random draws: its id if published, and otherwise its pixels.
    published = True

    def __init__(self, ids: Sequence[str], labels: ArrayLike | None = None) -> None:
        self.ids: Sequence[str] = list(ids)  # independent of the root path and the layout
        self.source_ids: Sequence[str] = self.ids  # shared by an image and its corrupted copies
        self.labels = np.array([NO_LABEL] * len(ids) if labels is None else labels, dtype=np.int64)
        if self.labels.shape != (len(ids),):
            raise BmcError(f"{len(ids)} images need as many labels, not {self.labels.shape}.")
        # Each image's index in the subclass's storage. A selection changes these and copies no
        # image.
        self.rows = np.arange(len(ids))

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def content_hash(self, index: int) -> str:
        """Changes whenever the pixels would. Raises UnreadableImageError."""

    @abstractmethod
    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        """[H, W, C] as the model sees it. Raises UnreadableImageError."""

    def select(self, indices: ArrayLike) -> Self:
        chosen = np.asarray(indices, dtype=np.intp)
        selection = copy.copy(self)
        selection.ids = [self.ids[index] for index in chosen]
        selection.source_ids = [self.source_ids[index] for index in chosen]
        selection.labels = self.labels[chosen]
        selection.rows = self.rows[chosen]
        return selection

    def whole(self) -> "ImageSet":
        """All the images that this set is known to be a part of."""
        return self

    def order(self, seed: int) -> np.ndarray:
        """A random order in which two images' ranks depend on the seed and their own ids alone.

        So layouts agree, a released corruption follows the clean order without reading the clean
        images, and adding a file to a folder does not reshuffle the rest.
        """
        salt = generator(seed, "", "order").bytes(16)
        ranks = (hashlib.blake2b(salt + name.encode(), digest_size=8) for name in self.source_ids)
        return np.argsort(np.frombuffer(b"".join(rank.digest() for rank in ranks), dtype=">u8"))

    def as_shift(self, corruption: str, severity: int, origin: str) -> Self:
        shifted = copy.copy(self)
        shifted.split, shifted.origin = "shift", origin
        shifted.corruption, shifted.severity = corruption, severity
        shifted.ids = [f"{origin}-{corruption}-{severity}:{source}" for source in self.source_ids]
        return shifted

    def as_ood(self, origin: str) -> Self:
        foreign = copy.copy(self)
        foreign.split, foreign.origin = "ood", origin
        foreign.ids = foreign.source_ids = [f"{origin}:{name}" for name in self.ids]
        foreign.labels = np.full(len(self), NO_LABEL)
        return foreign


class ArraySet(ImageSet):
    """Images held in one uint8 array [N, H, W, 3]."""

    def __init__(
        self, array: np.ndarray, ids: Sequence[str], labels: ArrayLike | None = None
    ) -> None:
        super().__init__(ids, labels)
        self._array = array

    @property
    def array(self) -> np.ndarray:
        return self._array[self.rows]

    def content_hash(self, index: int) -> str:
        return pixel_digest(self._array[self.rows[index]])

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        return fit(Image.fromarray(self._array[self.rows[index]]))


def numbered(prefix: str, count: int) -> list[str]:
    """Ids for images that are known only by their place in a file."""
    return [f"{prefix}{row:05d}" for row in range(count)]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def pixel_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
