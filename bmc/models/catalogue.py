"""The built-in models: how each is made, and where its weights come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import nn

from bmc.data import cifar10, inaturalist
from bmc.data.digits import CLASS_NAMES as DIGIT_NAMES
from bmc.downloads import download
from bmc.errors import MissingError
from bmc.files import cache_folder
from bmc.models import digits_cnn, resnet50, vgg
from bmc.models.checkpoints import awaiting_weights, load_state, read_checkpoint, state_in
from bmc.models.classifier import Classifier
from bmc.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from bmc.models.resnet20 import ResNet20, ResNet20V1

_CSAIL = "http://places2.csail.mit.edu/models_places365/"
_CSAIL_SIDE = 256


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None = None
    verify: Callable[[Path], None] | None = None

    @property
    def path(self) -> Path:
        return cache_folder() / "weights" / self.url.rpartition("/")[2]

    def __call__(self) -> Path:
        return download(self.url, self.path, sha256=self.sha256, verify=self.verify)

    def pending(self) -> list[str]:
        return [] if self.path.is_file() else [f"{self.path} from {self.url}"]


@dataclass(frozen=True)
class Trained:
    """The files of a `bmc-train` run. Only a finished run has the checkpoint."""

    model: str
    dataset: str
    folder: Path | None = None

    @property
    def path(self) -> Path:
        return (self.folder or cache_folder() / "trained") / f"{self.model}.pt"

    @property
    def progress(self) -> Path:
        return self.path.with_suffix(".progress")

    def missing(self) -> list[str]:
        command = f"bmc-train dataset={self.dataset}"
        if self.progress.is_file():
            return [
                f"The training of {self.model} is unfinished. Finish it by repeating its "
                f"`{command}` command, or give model.weights=FILE."
            ]
        if not self.path.is_file():
            return [
                f"{self.model} has no published weights, and there is no {self.path}. "
                f"Make it with `{command}`, or give model.weights=FILE."
            ]
        return []

    def __call__(self) -> Path:
        if problems := self.missing():
            raise MissingError(problems[0])
        return self.path


@dataclass(frozen=True)
class BuiltIn:
    read: Callable[[Path], nn.Module]
    default_weights: Callable[[], Path]
    preprocessing: Preprocessing
    class_names: Sequence[str] | None = None

    def load(self, name: str, weights: Path | None, size: tuple[int, int] | None) -> Classifier:
        weights = weights or self.default_weights()
        preprocessing = self.preprocessing
        if size and preprocessing.resize_mode == "squash":
            # Places365's images are 256 square: a larger input sees more of one, up to all of it.
            preprocessing = replace(preprocessing, crop_fraction=min(1.0, max(size) / _CSAIL_SIDE))
        return Classifier(
            self.read(weights),
            preprocessing,
            name,
            class_names=self.class_names,
            weights_source=str(weights),
            architecture=name,
        )

    def missing(self) -> list[str]:
        return self.default_weights.missing() if isinstance(self.default_weights, Trained) else []

    def pending(self) -> list[str]:
        source = self.default_weights
        return source.pending() if isinstance(source, Download) else []


_PLACES_MEAN = Download(
    "https://raw.githubusercontent.com/CSAILVision/places365/"
    "e2b7711194a797279d4460ea0a50cec41c8aed80/places365CNN_mean.binaryproto",
    "b14536a69d62eb63c11f175205060b1cbb601b64bc5c6730222554b2e28f6fd7",
)


class _PlacesVgg(BuiltIn):
    """CSAIL trained and tested it on images less their mean image (train_val_vgg16.prototxt)."""

    def load(self, name: str, weights: Path | None, size: tuple[int, int] | None) -> Classifier:
        classifier = super().load(name, weights, size)
        file = weights.with_name(_PLACES_MEAN.path.name) if weights else None
        if not (file and file.is_file()):
            if not vgg.has_published_size(classifier.network):
                return classifier  # Not trained by CSAIL, so not with their mean image.
            file = _PLACES_MEAN()
        preprocessing = replace(classifier.preprocessing, mean_image=vgg.read_mean_image(file))
        return replace(classifier, preprocessing=preprocessing)

    def pending(self) -> list[str]:
        files = super().pending() + _PLACES_MEAN.pending()
        return [", and ".join(files)] if files else []


def _reader(build: Callable[[float], nn.Module]) -> Callable[[Path], nn.Module]:
    """`build` takes the dropout rate of training, which `bmc-train` records in its checkpoints."""

    def read(path: Path) -> nn.Module:
        checkpoint = read_checkpoint(path)
        state = state_in(checkpoint, path)
        with awaiting_weights():
            network = build(checkpoint.get("dropout_rate", 0.0))
        load_state(network, state, path)
        return network

    return read


CATALOGUE = {
    "digits_cnn": BuiltIn(
        _reader(lambda _: digits_cnn.digits_cnn()),
        digits_cnn.trained_weights,
        digits_cnn.PREPROCESSING,
        DIGIT_NAMES,
    ),
    "resnet20": BuiltIn(
        _reader(lambda _: ResNet20()),
        Download(
            "https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/"
            "d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet20-12fca82f.th",
            "12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8",
        ),
        Preprocessing((32, 32), IMAGENET_MEAN, IMAGENET_STD),
        cifar10.CLASS_NAMES,
    ),
    "resnet20_v1": BuiltIn(
        _reader(ResNet20V1),
        Trained("resnet20_v1", "cifar10"),
        Preprocessing((32, 32)),
        cifar10.CLASS_NAMES,
    ),
    "resnet50_inaturalist": BuiltIn(
        _reader(partial(resnet50.resnet50, len(inaturalist.CLASS_NAMES))),
        Trained("resnet50_inaturalist", "inaturalist"),
        Preprocessing((224, 224), IMAGENET_MEAN, IMAGENET_STD, 224 / 256),
        inaturalist.CLASS_NAMES,
    ),
    "vgg16_places365": _PlacesVgg(
        vgg.read_vgg16,
        Download(_CSAIL + "vgg16_places365.caffemodel", verify=vgg.verify_published),
        Preprocessing((224, 224), vgg.MEAN, vgg.STD, 224 / _CSAIL_SIDE, "squash", colours="bgr"),
    ),
    "resnet50_places365": BuiltIn(
        _reader(lambda _: resnet50.resnet50(365)),
        Download(
            _CSAIL + "resnet50_places365.pth.tar",
            "46529c86902bd0cfb0ea562a30b2850c28d2620d96282b3db9c318e1d774f6c5",
        ),
        Preprocessing((224, 224), IMAGENET_MEAN, IMAGENET_STD, 224 / _CSAIL_SIDE, "squash"),
    ),
}
