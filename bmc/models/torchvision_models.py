"""torchvision's classifiers, with their published weights or a local checkpoint."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from bmc.errors import BmcError
from bmc.files import file_digest
from bmc.models.checkpoints import State, awaiting_weights, read_state
from bmc.models.classifier import Classifier
from bmc.models.hub_files import hub_file
from bmc.models.preprocessing import Preprocessing
from bmc.models.rebuilding import class_count, fitted
from bmc.models.timm_config import names_in

_RESCALING = ("googlenet", "inception_v3")
# The first DenseNet files have `norm.1` where the network now has `norm1`.
_DOTTED_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")


@dataclass(frozen=True)
class TorchvisionModel:
    name: str
    architecture: str
    published: Any
    """A member of the architecture's enumeration of weights."""

    def pretrained(self) -> Classifier:
        path = hub_file(self.name, self.published.url, self._digest)
        classifier = self.local(read_state(path), path)
        if self.architecture == "googlenet":
            # As in torchvision: the published auxiliary heads are untrained.
            network: Any = classifier.network
            network.aux_logits, network.aux1, network.aux2 = False, None, None
        return replace(classifier, weights_source=self.published.url)

    def local(self, state: State, weights: Path) -> Classifier:
        from torchvision.models import get_model

        state = {_DOTTED_LAYER.sub(r"\1", name): tensor for name, tensor in state.items()}
        options = {}
        if self.architecture in _RESCALING:
            auxiliary = any(re.search(r"\b(AuxLogits|aux[12])\.", name) for name in state)
            options = {"transform_input": True, "init_weights": False, "aux_logits": auxiliary}
        if self.architecture.startswith("vit"):
            options = {"image_size": self.published.meta["min_size"][0]}

        def build(classes: int) -> nn.Module:
            with awaiting_weights():
                return get_model(self.architecture, num_classes=classes, **options)

        network = fitted(build, state, weights)
        preset = self.published.transforms()
        preprocessing = Preprocessing(
            preset.crop_size,
            preset.mean,
            preset.std,
            crop_fraction=preset.crop_size[0] / preset.resize_size[0],
            interpolation=preset.interpolation.value,
        )
        return Classifier(
            network,
            preprocessing,
            self.name,
            weights_source=str(weights),
            architecture=f"torchvision/{self.architecture}",
            **(names_in({"num_classes": 1000}) if class_count(network) == 1000 else {}),
        )

    def needs_transform_input(self, weights: Path) -> bool:
        """Whether only the owner of `weights` knows if the network rescales its input."""
        return self.architecture in _RESCALING and not file_digest(weights).startswith(self._digest)

    @property
    def _digest(self) -> str:
        """The first digits of the published file's SHA-256, which end its name."""
        return Path(self.published.url).stem.rpartition("-")[2]


def find(name: str, default: str) -> TorchvisionModel | None:
    """`default` is the tag of the weights meant by a name that has none."""
    from torchvision import models

    architecture, _, tag = name.removeprefix("torchvision/").partition(".")
    if architecture not in models.list_models(module=models):
        return None
    members = models.get_model_weights(architecture).__members__
    published = members.get(tag.upper()) if tag else members.get(default, members["DEFAULT"])
    return None if published is None else TorchvisionModel(name, architecture, published)


def with_transform_input(classifier: Classifier, transform_input: object) -> Classifier:
    """A GoogLeNet or Inception v3 that rescales its input, or does not, as its owner says."""
    if classifier.architecture not in [f"torchvision/{name}" for name in _RESCALING]:
        raise BmcError(
            f"transform_input is for torchvision's {' and '.join(_RESCALING)}, given by name. "
            f"Leave it out for {classifier.name}."
        )
    if not isinstance(transform_input, bool):
        raise BmcError(f"transform_input is true or false, not {transform_input!r}.")
    if transform_input:
        return classifier
    network: Any = classifier.network
    network.transform_input = False
    return replace(classifier, architecture=f"{classifier.architecture}(transform_input=False)")
