"""A dataset with its shifted and out-of-distribution sets: what `configs/dataset` instantiates."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from bmc.data import svhn
from bmc.data.classes import ModelClasses
from bmc.data.corruptions import corrupted, require_opencv
from bmc.data.file_sets import image_files, stored_name
from bmc.data.noise_images import NoiseSet
from bmc.data.publications import AbsentError, read_all
from bmc.data.sets import ImageSet, Shape
from bmc.data.settings import Ood, Shift, as_path, check_count
from bmc.errors import BmcError

SPLITS = ("clean", "shift", "ood")
_NOISE_IMAGES = 1000


class Sample(Protocol):
    def __call__[S: ImageSet](self, images: S) -> S: ...


class ModelInput(Protocol):
    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def channels(self) -> int: ...


class Model(ModelClasses, Protocol):
    """What data must know of a model. `bmc.Classifier` is one."""

    @property
    def preprocessing(self) -> ModelInput: ...


@dataclass(frozen=True)
class Absence:
    """Something that a run needs and lacks. Unless the run will fetch it, the user must."""

    message: str
    will_fetch: bool = False


class Benchmark(ABC):
    """A new dataset is a subclass with `clean`, and a YAML file whose keys are these arguments."""

    num_classes: int | None = None  # None: its labels are matched to the model's classes
    bit_depth: int | None = None  # the bits in use, for a user's files that do not declare them

    def __init__(
        self,
        name: str,
        root: Path | str | None = None,
        *,
        data_root: Path | str | None = None,
        count: int | None = None,
        shift: Mapping[str, Any] | None = None,
        ood: Mapping[str, Any] | None = None,
    ) -> None:
        """
        Args:
            name: In the store and the report.
            root: The dataset's folder. By default, `name` under `data_root`.
            data_root: The only folder that downloads go into. Without one there are none.
            count: How many clean images to use. None for all.
            shift: Which corrupted sets to use: the fields of `bmc.data.settings.Shift`.
            ood: Which out-of-distribution set to use: the fields of `bmc.data.settings.Ood`.
        """
        check_count("dataset.count", count)
        self.name, self.count = str(name), count
        self.data_root = None if data_root is None else as_path(data_root)
        self.root = self.place(root, self.name)
        self.shift, self.ood = Shift(**shift or {}), Ood(**ood or {})

    @abstractmethod
    def clean(self, model: ModelClasses | None) -> ImageSet:
        """All the labelled images, in any order. Without a model, only their presence counts."""

    def released(self, sample: Sample, shape: Shape | None) -> list[ImageSet]:
        """A set for each of `self.shift.pairs`, of the source images that `sample` picks."""
        raise BmcError(
            f"{self.name} has no released corruptions. Use dataset.shift.source=generated."
        )

    def sets(self, splits: Iterable[str], **options: Any) -> list[ImageSet]:
        """The image sets of these splits.

        Args:
            splits: Some of `SPLITS`.
            options: `model`, and optionally the other keywords of `sets_and_sources`.
        """
        return self.sets_and_sources(splits, **options)[0]

    def sets_and_sources(
        self,
        splits: Iterable[str],
        *,
        model: Model,
        seed: int = 0,
        sample_seed: int = 0,
        limit: int | None = None,
        skip: int = 0,
    ) -> tuple[list[ImageSet], list[ImageSet]]:
        """The sets of these splits, and the whole clean set and OOD folder, where at hand.

        A smaller set is a prefix of a larger one, and shifted sets follow the clean order.

        Args:
            splits: Some of `SPLITS`.
            model: Decides the labels' numbers, and the size of generated images.
            seed: Of generated corruptions and noise images.
            sample_seed: Of the order, and so of which images a count or a limit keeps.
            limit: The most images of each set.
            skip: How many of the order's first images to leave out.
        """
        check_count("limit", limit)
        if self.num_classes not in (None, model.num_classes):
            raise BmcError(
                f"{self.name} has {self.num_classes} classes, but the model has "
                f"{model.num_classes}. Choose a model that was trained on {self.name}."
            )
        sampler = _Sampler(seed, sample_seed, limit, skip, warns=self.num_classes is not None)
        clean, folder = cache(partial(self.clean, model)), cache(self._ood_folder)
        readers = self._readers(splits, model, sampler, clean, folder)
        sets = [images for group in read_all(readers, self.data_root) for images in group]
        sources = []
        for read in (clean, folder) if self.ood.source == "folder" else (clean,):
            with suppress(BmcError):  # a split that was not asked for must not stop the run
                sources.append(read().whole())
        return sets, sources

    def missing(self, splits: Iterable[str]) -> list[Absence]:
        """What would stop these splits or has yet to be fetched. Downloads nothing."""
        absent = []
        sampler = _Sampler(seed=0, sample_seed=0, limit=1, skip=0, warns=False)
        clean = cache(partial(self.clean, None))
        for read in self._readers(splits, None, sampler, clean, self._ood_folder):
            try:
                read()
            except AbsentError as error:
                absent.append(Absence(str(error), error.can_fetch(self.data_root)))
            except (BmcError, OSError) as error:
                absent.append(Absence(str(error)))
        return list(dict.fromkeys(absent))

    def place(self, root: Path | str | None, folder: str) -> Path:
        return (self.data_root or Path()) / folder if root is None else as_path(root)

    def _readers(
        self,
        splits: Iterable[str],
        model: Model | None,
        sampler: "_Sampler",
        clean: Callable[[], ImageSet],
        folder: Callable[[], ImageSet],
    ) -> list[Callable[[], list[ImageSet]]]:
        shape = (*model.preprocessing.size, model.preprocessing.channels) if model else None
        readers = {
            "clean": lambda: [sampler.draw(clean(), self.count, self.name)],
            "shift": lambda: self._shifted(clean, shape, sampler),
            "ood": lambda: [
                sampler.draw(self._ood(folder, shape, sampler), self.ood.count, "The OOD set")
            ],
        }
        try:
            return [readers[split] for split in splits]
        except KeyError as error:
            raise BmcError(f"A split is one of {', '.join(SPLITS)}, not {error}.") from None

    def _shifted(
        self, clean: Callable[[], ImageSet], shape: Shape | None, sampler: "_Sampler"
    ) -> list[ImageSet]:
        sample = partial(sampler.draw, count=self.shift.count, title="Each shifted set")
        if self.shift.source == "released":
            return self.released(sample, shape)
        require_opencv()
        sources = sample(clean())
        size = shape or (1, 1)  # without a model no image is made, so any size will do
        return [corrupted(sources, *pair, sampler.seed, size) for pair in self.shift.pairs]

    def _ood_folder(self) -> ImageSet:
        root = as_path(self.ood.root)
        return image_files([root], self.bit_depth).as_ood(stored_name(root))

    def _ood(
        self, folder: Callable[[], ImageSet], shape: Shape | None, sampler: "_Sampler"
    ) -> ImageSet:
        if self.ood.source == "svhn":
            return svhn.test_set(self.place(self.ood.root, svhn.SVHN.folder)).as_ood("svhn")
        if self.ood.source == "folder":
            return folder()
        count = sampler.skip + (self.ood.count or _NOISE_IMAGES)
        return NoiseSet(count, shape or (1, 1, 1), sampler.seed).as_ood("noise")


@dataclass
class _Sampler:
    seed: int
    sample_seed: int
    limit: int | None
    skip: int
    warns: bool  # about too few images, which is a fault only in a published dataset

    def draw[S: ImageSet](self, images: S, count: int | None, title: str) -> S:
        wanted = min((cap for cap in (count, self.limit) if cap), default=None)
        rows = images.order(self.sample_seed)[self.skip :][:wanted]
        if not len(rows):
            raise BmcError(
                f"{title} has {len(images):,} images: none after the first {self.skip:,}."
            )
        if self.warns and count and wanted and len(rows) < wanted:
            logging.getLogger(__name__).warning(
                f"{title} has only {len(rows):,} images of the {wanted:,} asked for."
            )
        return images.select(rows)
