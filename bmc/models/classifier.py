"""A network together with everything needed to feed it and to read its outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError
from bmc.models import trial
from bmc.models.fingerprints import tensors_digest
from bmc.models.identity import network_identity, transform_identity
from bmc.models.preprocessing import Preprocessing
from bmc.models.settings_digest import settings_digest
from bmc.models.standardising import Unstandardised


@dataclass(eq=False)
class Classifier:
    """`load_classifier` makes one from a name or from your own `nn.Module`, and checks it.

    One that you construct yourself is checked in the same way when it is first used.
    """

    network: nn.Module = field(repr=False)
    preprocessing: Preprocessing
    name: str = "custom"
    class_names: Sequence[str] | None = field(default=None, repr=False)
    class_aliases: Sequence[Sequence[str]] | None = field(default=None, repr=False)
    """Other names of each class, such as its WordNet id, by which a folder may be called."""
    outputs: str | None = None
    """`logits` or `probabilities`. None: whichever the network's last operation shows."""
    dropout_layers: tuple[str, ...] = ()
    """Dropout modules that the network was trained with, although their rate is now 0."""
    weights_source: str = ""
    architecture: str | None = None
    """Names code that does not change under us. None: the network's calls are hashed instead."""
    settings_as_loaded: str | None = field(default=None, repr=False)
    """A hash of that architecture's attributes. Once they differ, its calls are hashed too."""
    _last_description: dict[str, Any] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.network, nn.Module):
            raise BmcError(f"network is a torch.nn.Module, not a {type(self.network).__name__}.")
        if not isinstance(self.preprocessing, Preprocessing):
            raise BmcError(
                f"preprocessing is a bmc.Preprocessing, not a {type(self.preprocessing).__name__}. "
                "To use a transform, call bmc.load_classifier(network, transform=...)."
            )
        if self.outputs not in (None, "logits", "probabilities"):
            raise BmcError(f"outputs is logits or probabilities, not {self.outputs!r}.")

    @property
    def weights_hash(self) -> str:
        state = self.network.state_dict().values()
        return tensors_digest(value for value in state if isinstance(value, Tensor))

    @cached_property
    def reading(self) -> trial.Reading:
        """What a few trial passes show. Raises `BmcError` for a network that cannot be scored."""
        modules = dict(self.network.named_modules())
        for layer in self.dropout_layers:
            if not isinstance(modules.get(layer), nn.modules.dropout._DropoutNd):
                raise BmcError(f"{self.name} has no dropout module named {layer!r}.")
        if isinstance(self.preprocessing.transform, Unstandardised) and "first" not in modules:
            raise BmcError(
                "This preprocessing standardises each image, which needs a step in front of the "
                "network. Make the classifier with bmc.load_classifier(network, transform=...)."
            )
        reading = trial.read(self.name, self.network, self.preprocessing, self.outputs)
        if self.class_names is not None and len(self.class_names) != reading.num_classes:
            raise BmcError(
                f"{self.name} has {reading.num_classes} classes, but {len(self.class_names)} class "
                "names were given. List one name a class, in the order of the outputs."
            )
        return reading

    @property
    def num_classes(self) -> int:
        return self.reading.num_classes

    def pixels(self, images: Image.Image | Iterable[Image.Image]) -> Tensor:
        """The [N,C,H,W] batch that every method takes, resized and cropped but not normalised.

        Args:
            images: One PIL image or several, of any size and mode.
        """
        return self.preprocessing.pixels(images)

    def log_probs(self, outputs: Tensor) -> Tensor:
        """Float32 log-probabilities of the classes.

        Args:
            outputs: [..., K] as the network gives them. A single output is class 1 of two.
        """
        outputs = outputs.float()
        binary = outputs.shape[-1] == 1
        if self._kind == "probabilities":
            probs = torch.cat([1 - outputs, outputs], -1) if binary else outputs
            # A softmax that underflowed to 0 stays finite; a negative value becomes NaN.
            return (probs + torch.finfo(torch.float32).tiny).log().log_softmax(-1)
        if binary:
            return logsigmoid(torch.cat([-outputs, outputs], -1))
        return outputs.log_softmax(-1)

    def describe(self) -> dict[str, Any]:
        """Everything about the model, as it is now, that changes predictions, as JSON."""
        with NETWORK_LOCK:
            description = {
                "weights_hash": self.weights_hash,
                "architecture": self.architecture,
                "preprocessing": self.preprocessing.describe(),
                "outputs": self._kind,
                "dropout_layers": list(self.dropout_layers),
            } | self._users_code()
            if description != self._last_description:
                if self._last_description is not None:
                    vars(self).pop("reading", None)  # a changed network gets its trial passes again
                self._last_description = description
        return description

    @property
    def _kind(self) -> str:
        return self.outputs or self.reading.outputs

    def _users_code(self) -> dict[str, str]:
        found = {}
        as_loaded = self.settings_as_loaded
        if self.architecture is None or as_loaded not in (None, settings_digest(self.network, {})):
            calls, settings = network_identity(self.name, self.network, self.preprocessing)
            found = {"architecture": calls, "network_settings": settings}
        if (transform := self.preprocessing.transform) is not None:
            found["transform_settings"] = transform_identity(transform, self.preprocessing.size)
        return found
