"""iNaturalist 2018, labelled by its 14 super-categories."""

import json
from pathlib import Path

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses
from bmc.data.file_sets import BenchmarkFileSet
from bmc.data.publications import Publication, parsing
from bmc.data.settings import as_path

CLASS_NAMES = (
    *("Actinopterygii", "Amphibia", "Animalia", "Arachnida", "Aves", "Bacteria", "Chromista"),
    *("Fungi", "Insecta", "Mammalia", "Mollusca", "Plantae", "Protozoa", "Reptilia"),
)
_IMAGES = "train_val2018"

INATURALIST = Publication(
    title="iNaturalist 2018",
    folder="inaturalist",
    setting="dataset.root",
    layout=(
        f"{_IMAGES}/<super-category>/<species>/*.jpg, val2018.json, and for training train2018.json"
    ),
    advice=(
        "Unpack train_val2018.tar.gz (128 GB), val2018.json.tar.gz and train2018.json.tar.gz "
        "from https://ml-inat-competition-datasets.s3.amazonaws.com/2018/ there."
    ),
)


class INaturalist(Benchmark):
    num_classes = len(CLASS_NAMES)

    def clean(self, model: ModelClasses | None) -> BenchmarkFileSet:
        return test_set(self.root)


def training_set(root: Path | str) -> BenchmarkFileSet:
    return _listed_images(as_path(root), "train2018.json")


def test_set(root: Path | str) -> BenchmarkFileSet:
    """The validation split: the test split has no public labels."""
    return _listed_images(as_path(root), "val2018.json")


def _listed_images(root: Path, listing: str) -> BenchmarkFileSet:
    # The tree mixes both splits; only the JSON files tell them apart.
    tree = "2018" if (root / "2018").is_dir() else _IMAGES  # torchvision renames it
    folder = INATURALIST.locate(root, [tree, listing])
    with parsing(folder / listing, "an iNaturalist annotation file"):
        images = json.loads((folder / listing).read_bytes())["images"]
        files = [image["file_name"].removeprefix(f"{_IMAGES}/") for image in images]
        labels = [CLASS_NAMES.index(file.partition("/")[0]) for file in files]
    return BenchmarkFileSet(folder / tree, files, files, labels)
