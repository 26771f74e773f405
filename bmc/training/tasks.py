"""What is trained on each dataset, and on which of its images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from bmc.data import cifar10, inaturalist
from bmc.data.sets import ImageSet
from bmc.errors import BmcError
from bmc.models.catalogue import CATALOGUE
from bmc.models.preprocessing import Preprocessing
from bmc.models.resnet20 import ResNet20V1
from bmc.models.resnet50 import resnet50
from bmc.training.feeds import DeviceFeed, Feed, FileFeed


@dataclass(frozen=True)
class Task:
    model: str
    build: Callable[[float], nn.Module]
    """Dropout rate -> a fresh network."""
    feed: type[Feed]
    training: ImageSet
    validation: ImageSet
    test: ImageSet | None = None
    input_size: tuple[int, int] | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        usual = CATALOGUE[self.model].preprocessing
        return replace(usual, size=self.input_size or usual.size)


def task_for(dataset: str, root: str, data_root: str) -> Task:
    if dataset == "cifar10":
        # As in Ovadia et al., the last of the five files validates and is not trained on.
        images = cifar10.training_set(root, data_root)
        cut = len(images) * 4 // 5
        parts = images.select(range(cut)), images.select(range(cut, len(images)))
        return Task(
            "resnet20_v1", ResNet20V1, DeviceFeed, *parts, cifar10.test_set(root, data_root)
        )
    if dataset == "inaturalist":
        build = partial(resnet50, len(inaturalist.CLASS_NAMES))
        splits = inaturalist.training_set(root), inaturalist.test_set(root)
        return Task("resnet50_inaturalist", build, FileFeed, *splits)
    raise BmcError(f"bmc-train has recipes for cifar10 and inaturalist, not for {dataset}.")
