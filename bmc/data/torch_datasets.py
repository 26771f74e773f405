"""Any map-style torch `Dataset` as labelled images."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses, class_indices
from bmc.data.dataset_labels import own_labels
from bmc.data.decoding import as_displayed, open_image
from bmc.data.sets import Fit, ImageSet, numbered, pixel_digest
from bmc.errors import BmcError, UnreadableImageError

_ITEMS = (
    "Each item must be (image, label), the image being a PIL image, an [H,W,C] array or a "
    "[C,H,W] tensor, in uint8 or in floats from 0 to 1."
)


class FromDataset(Benchmark):
    """Labels are the dataset's own, and are the model's class indices or names."""

    def __init__(self, dataset: Any, *, name: str = "dataset", **settings: Any) -> None:
        """
        Args:
            dataset: Indexable, with items `(image, label)`. The image is a PIL image, an [H,W,C]
                array or a [C,H,W] tensor, as uint8 or as floats in 0..1, and not normalised.
            name: In the store and the report.
            settings: `count`, `shift`, `ood` and `data_root`, as in `Benchmark`.
        """
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and len(dataset)):
            raise BmcError(f"The dataset must be indexable and not empty. {_ITEMS}")
        super().__init__(name, **settings)
        self.dataset = _reading_as_displayed(dataset)

    def clean(self, model: ModelClasses | None) -> ImageSet:
        labels = own_labels(self.dataset, range(len(self.dataset)), model)
        if model is None:
            return DatasetSet(self.dataset)
        names = [label for label in labels if isinstance(label, str)]
        by_name = dict(zip(names, class_indices(names, model, self.name), strict=True))
        indices = [by_name[label] if isinstance(label, str) else label for label in labels]
        if min(indices) < 0 or max(indices) >= model.num_classes:
            raise BmcError(
                f"The labels of {self.name} run from {min(indices)} to {max(indices)}, but the "
                f"model's classes from 0 to {model.num_classes - 1}."
            )
        return DatasetSet(self.dataset, indices)


class DatasetSet(ImageSet):
    """Items are images, or tuples that start with one. Hashing an item has to load it."""

    published = False

    def __init__(self, dataset: Any, labels: Sequence[int] | None = None) -> None:
        # A Subset's items get their ids from the whole dataset, so that runs on both share results.
        self._dataset, rows = _unwrapped(dataset)
        ids = numbered("item/", len(self._dataset))
        super().__init__([ids[row] for row in rows], labels)
        self.rows = rows

    def whole(self) -> ImageSet:
        images = DatasetSet(self._dataset)
        images.labels[self.rows] = self.labels
        return images

    def content_hash(self, index: int) -> str:
        return pixel_digest(np.asarray(self._image(index)))

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        return fit(self._image(index))

    def _image(self, index: int) -> Image.Image:
        row = int(self.rows[index])
        try:
            item = self._dataset[row]
            return _as_rgb(item[0] if isinstance(item, tuple | list) else item)
        except OSError as error:
            raise UnreadableImageError(f"Cannot read item {row} of the dataset: {error}") from None
        except UnreadableImageError as error:
            raise UnreadableImageError(f"Item {row} of the dataset: {error}") from None


def _unwrapped(dataset: Any) -> tuple[Any, np.ndarray]:
    """The dataset inside any `Subset`s that repeat no item, and which of its items they hold."""
    from torch.utils.data import Subset

    if type(dataset).__getitem__ is Subset.__getitem__:
        inner, rows = _unwrapped(dataset.dataset)
        rows = rows[np.asarray(dataset.indices)]
        if len(np.unique(rows)) == len(rows):
            return inner, rows
    return dataset, np.arange(len(dataset))


def _as_rgb(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        return as_displayed(image)
    if hasattr(image, "movedim"):  # a tensor, channels first
        image = (image.movedim(0, -1) if image.ndim == 3 else image).detach().cpu()
    pixels = np.asarray(image)
    if pixels.dtype.kind == "f":
        if not ((pixels >= 0) & (pixels <= 1)).all():
            raise BmcError(
                f"The dataset's pixels run from {pixels.min():.3g} to {pixels.max():.3g}, not from "
                "0 to 1. Leave out its Normalize: the classifier applies its own after masking."
            )
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise BmcError(f"{_ITEMS} Got {pixels.dtype} {pixels.shape}.")
    if pixels.shape[2:] == (4,) and (pixels[..., 3] != 255).any():
        raise BmcError(
            "The dataset's images have a fourth channel, and an array does not say whether it is "
            "alpha. Give the three colour channels, or a PIL image of mode RGBA."
        )
    return as_displayed(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def _reading_as_displayed(dataset: Any) -> Any:
    """A copy without torchvision's loader, which turns 16-bit files white and ignores EXIF."""
    from torch.utils.data import ConcatDataset, Subset
    from torchvision.datasets.folder import default_loader, pil_loader

    changes: dict[str, Any]
    if isinstance(dataset, Subset):
        changes = {"dataset": _reading_as_displayed(dataset.dataset)}
    elif isinstance(dataset, ConcatDataset):
        changes = {"datasets": [_reading_as_displayed(part) for part in dataset.datasets]}
    elif getattr(dataset, "__dict__", {}).get("loader") in (default_loader, pil_loader):
        changes = {"loader": open_image}
    else:
        return dataset
    changed = copy.copy(dataset)
    vars(changed).update(changes)
    return changed
