"""CIFAR-10 and its released corruptions, CIFAR-10-C."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bmc.data.benchmark import Benchmark, Sample
from bmc.data.classes import ModelClasses
from bmc.data.corruptions import SEVERITIES
from bmc.data.pickles import load_arrays
from bmc.data.publications import Publication, checked_labels, parsing, read_all
from bmc.data.sets import ArraySet, Fit, ImageSet, Shape, numbered, pixel_digest
from bmc.data.settings import as_path

CLASS_NAMES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
CIFAR10 = Publication(
    title="CIFAR-10",
    folder="cifar10",
    setting="dataset.root",
    layout="cifar-10-batches-py/test_batch, and for training data_batch_1 to data_batch_5",
    downloads={
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz": (
            "c58f30108f718f92721af3b95e74349a"
        )
    },
    inner="cifar-10-batches-py",
)
CIFAR10_C = Publication(
    title="CIFAR-10-C",
    folder="cifar10-c",
    setting="dataset.shift.root",
    layout="CIFAR-10-C/<corruption>.npy and CIFAR-10-C/labels.npy",
    advice="Or generate corruptions, which differ from these: dataset.shift.source=generated.",
    downloads={
        "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar": "56bf5dcef84df0e2308c6dcbcbbd8499"
    },
    inner="CIFAR-10-C",
)
_TEST_BATCHES = ("test_batch",)
_TRAINING_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))


class Cifar10(Benchmark):
    num_classes = len(CLASS_NAMES)

    def clean(self, model: ModelClasses | None) -> ArraySet:
        return _read_batches(self.root, _TEST_BATCHES, "test/")

    def released(self, sample: Sample, shape: Shape | None) -> list[ImageSet]:
        files = [f"{name}.npy" for name in ("labels", *self.shift.corruptions)]
        folder = CIFAR10_C.locate(self.place(self.shift.root, CIFAR10_C.folder), files)
        labels = _released_labels(folder / files[0])
        sources = sample(ReleasedSet(labels))
        for file in files[1:]:
            _mapped(folder / file, len(labels))
        return [sources.under(folder, *pair) for pair in self.shift.pairs]


def training_set(root: Path | str, data_root: Path | str | None = None) -> ArraySet:
    """Downloaded if absent, provided that `root` is CIFAR-10's own folder under `data_root`."""
    return _fetched_batches(root, data_root, _TRAINING_BATCHES, "train/")


def test_set(root: Path | str, data_root: Path | str | None = None) -> ArraySet:
    return _fetched_batches(root, data_root, _TEST_BATCHES, "test/")


class ReleasedSet(ImageSet):
    """One severity's rows of a CIFAR-10-C file, which is mapped into memory on first use."""

    _path: Path

    def __init__(self, labels: np.ndarray) -> None:
        super().__init__(numbered("test/", len(labels)), labels)
        self._per_severity = len(labels)

    def under(self, folder: Path, corruption: str, severity: int) -> "ReleasedSet":
        shifted = self.as_shift(corruption, severity, "released")
        shifted._path = folder / f"{corruption}.npy"
        return shifted

    def content_hash(self, index: int) -> str:
        return pixel_digest(self._images[self.rows[index]])

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        return fit(Image.fromarray(self._images[self.rows[index]]))

    @cached_property
    def _images(self) -> np.ndarray:
        return _mapped(self._path, self._per_severity)[self.severity - 1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_images"}


def _mapped(path: Path, count: int) -> np.ndarray:
    """[severity, image, 32, 32, 3]"""
    with parsing(path, "a file of CIFAR-10-C"):
        images = np.asarray(np.load(path, mmap_mode="r"))
        if images.dtype != np.uint8 or images.shape != (len(SEVERITIES) * count, 32, 32, 3):
            raise ValueError(f"{images.dtype} {images.shape} for 5 × {count} labels")
        return images.reshape(len(SEVERITIES), count, 32, 32, 3)


def _released_labels(path: Path) -> np.ndarray:
    with parsing(path, "CIFAR-10-C's label file"):
        labels = np.load(path).reshape(len(SEVERITIES), -1)
        if (labels != labels[0]).any():
            raise ValueError("the labels do not repeat five times")
        return checked_labels(labels[0], len(CLASS_NAMES))


def _fetched_batches(
    root: Path | str, data_root: Path | str | None, names: Sequence[str], prefix: str
) -> ArraySet:
    read = partial(_read_batches, as_path(root), names, prefix)
    return read_all([read], None if data_root is None else as_path(data_root))[0]


def _read_batches(root: Path, names: Sequence[str], prefix: str) -> ArraySet:
    folder = CIFAR10.locate(root, names)
    images, labels = [], []
    for name in names:
        with parsing(folder / name, "a CIFAR-10 batch"):
            batch = load_arrays(folder / name)
            labels.append(checked_labels(batch["labels"], len(CLASS_NAMES)))
            planes = batch["data"].astype(np.uint8, casting="no", copy=False)
            images.append(planes.reshape(len(labels[-1]), 3, 32, 32).transpose(0, 2, 3, 1))
    array = np.ascontiguousarray(np.concatenate(images))
    return ArraySet(array, numbered(prefix, len(array)), np.concatenate(labels))
