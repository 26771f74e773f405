"""Places365's validation set at 256×256."""

from pathlib import PurePosixPath

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses
from bmc.data.file_sets import BenchmarkFileSet
from bmc.data.label_files import read_label_list
from bmc.data.listing import images_under
from bmc.data.publications import AbsentError, Publication, checked_labels, parsing, some
from bmc.data.sets import ImageSet
from bmc.errors import BmcError

_HOST = "http://data.csail.mit.edu/places/places365"
_IMAGES, _LABELS = "val_256", "places365_val.txt"
_NUM_CLASSES = 365

PLACES365 = Publication(
    title="Places365's validation set",
    folder="places365",
    setting="dataset.root",
    layout=f"{_IMAGES}/Places365_val_*.jpg and {_LABELS}",
    downloads={
        f"{_HOST}/filelist_places365-standard.tar": "35a0585fee1fa656440f3ab298f8479c",
        f"{_HOST}/val_256.tar": "e27b17d8d44f4af9a78502beb927f808",
    },
)


class Places365(Benchmark):
    num_classes = _NUM_CLASSES

    def clean(self, model: ModelClasses | None) -> ImageSet:
        folder = PLACES365.locate(self.root, [_IMAGES, _LABELS])
        files = images_under(folder / _IMAGES)
        if not files:
            raise AbsentError(PLACES365, self.root, f"{_IMAGES} holds no images")
        listed = read_label_list(folder / _LABELS)
        by_name = {path.rpartition("/")[2]: label for path, label in listed.items()}
        if unlisted := [file for file in files if file not in by_name]:
            raise BmcError(f"{folder / _LABELS} does not list {some(unlisted)}.")
        with parsing(folder / _LABELS, "Places365's label list"):
            labels = checked_labels([int(by_name[file]) for file in files], _NUM_CLASSES)
        ids = [PurePosixPath(file).stem for file in files]
        return BenchmarkFileSet(folder / _IMAGES, files, ids, labels)
