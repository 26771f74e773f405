"""ImageNet 2012's validation set in its three usual layouts, and ImageNet-C."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from bmc.data.benchmark import Benchmark, Sample
from bmc.data.classes import ModelClasses
from bmc.data.decoding import open_benchmark_image
from bmc.data.file_sets import BenchmarkFileSet
from bmc.data.label_files import read_label_list
from bmc.data.listing import images_under
from bmc.data.publications import AbsentError, Publication, parsing, some
from bmc.data.sets import Fit, ImageSet, Shape
from bmc.errors import BmcError, UnreadableImageError

_DEVKIT = "ILSVRC2012_devkit_t12/data"
_SOLUTION = "LOC_val_solution.csv"
_KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC/val"
_RELEASED_SHAPE = (224, 224, 3)

IMAGENET = Publication(
    title="ImageNet's validation set",
    folder="imagenet",
    setting="dataset.root",
    layout=(
        f"val/<wnid>/*.JPEG; or val/*.JPEG with {_DEVKIT}/; or {_KAGGLE_IMAGES}/ with {_SOLUTION}"
    ),
    advice=(
        "Register at https://image-net.org, get ILSVRC2012_img_val.tar and "
        "ILSVRC2012_devkit_t12.tar.gz, and unpack them there, the first into val/."
    ),
)
IMAGENET_C = Publication(
    title="ImageNet-C",
    folder="imagenet-c",
    setting="dataset.shift.root",
    layout="<corruption>/<severity>/<wnid>/*.JPEG",
    advice=(
        "Unpack noise.tar, blur.tar, weather.tar, digital.tar and extra.tar (66 GB) from "
        "https://zenodo.org/record/2235448 there, or use dataset.shift.source=generated."
    ),
    inner="ImageNet-C",
)


class ImageNet(Benchmark):
    num_classes = 1000

    def clean(self, model: ModelClasses | None) -> ImageSet:
        folder = _image_folder(self.root)
        files = images_under(folder)
        if not files:
            raise AbsentError(IMAGENET, self.root, f"{folder} holds no images")
        if any("/" in file for file in files):
            return BenchmarkFileSet(folder, files, *_labelled_by_folder(folder, files))
        wnids = _listed_wnids(self.root)
        ids = [_stem(file) for file in files]
        if unlisted := [name for name in ids if name not in wnids]:
            raise BmcError(f"ImageNet's labels in {self.root} do not list {some(unlisted)}.")
        return BenchmarkFileSet(folder, files, ids, _labels([wnids[name] for name in ids], folder))

    def released(self, sample: Sample, shape: Shape | None) -> list[ImageSet]:
        if shape not in (None, _RELEASED_SHAPE):
            raise BmcError(
                f"ImageNet-C is 224×224 RGB and is never resized, but the model takes {shape}. "
                "Use model.input_size=224 or dataset.shift.source=generated."
            )
        root = self.place(self.shift.root, IMAGENET_C.folder)
        names = [f"{corruption}/{severity}" for corruption, severity in self.shift.pairs]
        folder = IMAGENET_C.locate(root, names)
        # Every corruption's folder holds the same 50,000 names, so only the first is listed. A file
        # that another folder lacks is reported as unreadable.
        first = folder / names[0]
        files = images_under(first)
        if not files:
            raise AbsentError(IMAGENET_C, root, f"{first} holds no images")
        sources = sample(ReleasedSet(first, files, *_labelled_by_folder(first, files)))
        return [sources.under(folder, *pair) for pair in self.shift.pairs]


class ReleasedSet(BenchmarkFileSet):
    """ImageNet-C was resized and cropped before it was corrupted, so `fit` is not applied."""

    def under(self, folder: Path, corruption: str, severity: int) -> Self:
        shifted = self.as_shift(corruption, severity, "released")
        shifted.folder = folder / corruption / str(severity)
        return shifted

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        pixels = np.array(open_benchmark_image(self.path(index)))
        if pixels.shape != _RELEASED_SHAPE:
            raise UnreadableImageError(f"{self.path(index)} is not 224×224, as ImageNet-C is.")
        return pixels


def _image_folder(root: Path) -> Path:
    for name in ("val", "ILSVRC2012_img_val", _KAGGLE_IMAGES):
        if (root / name).is_dir():
            return root / name
    # The root counts as the folder of images only if it holds ImageNet's names.
    own = re.compile(r"n\d{8}|ILSVRC2012_val_\d{8}\..*")
    if root.is_dir() and any(own.fullmatch(entry.name) for entry in root.iterdir()):
        return root
    raise AbsentError(IMAGENET, root, "it has no val folder")


def _labelled_by_folder(folder: Path, files: list[str]) -> tuple[list[str], list[int]]:
    if loose := [file for file in files if "/" not in file]:
        raise BmcError(f"{folder} has images outside its class folders: {some(loose)}.")
    ids = [_stem(file) for file in files]
    # The publisher's file names are unique; others need their folder to tell them apart.
    if len(set(ids)) < len(ids):
        ids = files
    return ids, _labels([file.partition("/")[0] for file in files], folder)


def _labels(wnids: list[str], where: Path) -> list[int]:
    """By rank among all 1,000 WordNet ids, however few of them are present."""
    ranks = _wnid_ranks()
    if unknown := sorted(set(wnids) - ranks.keys()):
        raise BmcError(
            f"{where} has classes that are not among ImageNet's 1,000 WordNet ids (such as "
            f"n01440764): {some(unknown)}. For folders named otherwise, use dataset=folder."
        )
    return [ranks[wnid] for wnid in wnids]


@cache
def _wnid_ranks() -> Mapping[str, int]:
    from timm.data import ImageNetInfo

    return {wnid: rank for rank, wnid in enumerate(ImageNetInfo("imagenet-1k").label_names())}


def _listed_wnids(root: Path) -> dict[str, str]:
    """Each image's WordNet id, where the images lie in one flat folder."""
    for folder in (root, root.resolve().parent):
        if (folder / _SOLUTION).is_file():
            boxes = read_label_list(folder / _SOLUTION, ("imageid",), ("predictionstring",))
            return {name: text.split()[0] for name, text in boxes.items()}
        if (folder / _DEVKIT).is_dir():
            return _devkit_wnids(folder / _DEVKIT)
    raise AbsentError(IMAGENET, root, "its images have neither class folders nor a label file")


def _devkit_wnids(devkit: Path) -> dict[str, str]:
    from scipy.io import loadmat

    # The devkit numbers its classes in an order of its own, which no model uses.
    with parsing(devkit / "meta.mat", "the devkit's class table"):
        synsets = loadmat(devkit / "meta.mat", squeeze_me=True)["synsets"]
        wnids = {int(synset[0]): str(synset[1]) for synset in synsets if synset[4] == 0}
    truth = devkit / "ILSVRC2012_validation_ground_truth.txt"
    with parsing(truth, "the devkit's label file"):
        numbers = truth.read_text(encoding="utf-8-sig").split()
        return {f"ILSVRC2012_val_{k:08d}": wnids[int(n)] for k, n in enumerate(numbers, start=1)}


def _stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]
