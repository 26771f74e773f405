"""What all methods share: one call shape, one result type, and a caller's model left as found."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bmc import runtime
from bmc.draws import pixel_identity
from bmc.engine import networks
from bmc.engine.belongings import is_library
from bmc.engine.grid import require_count
from bmc.engine.turns import NETWORK_LOCK
from bmc.errors import BmcError, NotFiniteError
from bmc.models.classifier import Classifier
from bmc.models.settings_digest import settings_digest
from bmc.prediction import Prediction
from bmc.runtime import resolve_device

_FP16_ADVICE = "; fp16 overflows easily, so try bf16 or fp32"


def require_between(name: str, value: Any, low: float, high: float, *, ends: bool) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (low < value < high or (ends and value in (low, high)))):
        raise BmcError(
            f"{name} must lie {'' if ends else 'strictly '}between {low} and {high}, not {value!r}"
        )
    return float(value)


def _marks_of(network: nn.Module) -> list[tuple[int, int]]:
    """Changes when a weight is replaced or written to, at far less cost than a hash."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    return [(one.data_ptr(), 0 if one.is_inference() else one._version) for one in tensors]


def _on_host(images: Tensor) -> np.ndarray:
    return (images.float() if images.is_floating_point() else images).numpy(force=True)


class Method(ABC):
    """`device` defaults to the network's own. `batch_size` caps the inputs that run at once."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Part of the store's key: raise it whenever the same settings give other numbers."""

    def __init__(
        self,
        classifier: Classifier,
        *,
        seed: int = 0,
        device: str | torch.device | None = None,
        precision: str = "fp32",
        batch_size: int | None = None,
    ) -> None:
        if not isinstance(classifier, Classifier):
            raise BmcError(
                f"a method takes a Classifier, not a {type(classifier).__name__}; "
                "make one with bmc.load_classifier"
            )
        if batch_size is not None:
            require_count("batch_size", batch_size)
        self.classifier, self.seed = classifier, seed
        self.device = resolve_device(device or networks.device_of(classifier.network))
        self.precision, self.batch_size = precision, batch_size
        runtime.arithmetic(precision, self.device)  # refuses an unknown precision
        self.provenance: dict[str, str] = {}
        """How it runs, once prepared."""
        self._prepared_for: tuple | None = None
        self._marks: list[tuple[int, int]] = []

    def __init_subclass__(cls) -> None:
        # With its parent's name, a subclass would pass for the parent in the store and the report.
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @property
    def arithmetic(self) -> str:
        """`precision`, or `tf32` where that is what float32 means."""
        return runtime.arithmetic(self.precision, self.device)

    @property
    def settings(self) -> dict[str, Any]:
        """Its own settings that change the stored numbers."""
        return {}

    @property
    def identity(self) -> dict[str, Any]:
        """`settings`; for a user's own method, also a hash of its code and the values it reads."""
        if is_library(type(self)):
            return self.settings
        alone = copy.copy(self)
        vars(alone).update(classifier=None, batch_size=None, seed=None, precision=None)
        return self.settings | {"code": settings_digest(alone, {})[:8]}

    def prepare(self, description: Mapping[str, Any] | None = None) -> None:
        """Do the one-off work now instead of in the first call.

        Args:
            description: `classifier.describe()` at this moment, if the caller has it. `follow`
                can then keep what is prepared here.
        """
        with NETWORK_LOCK:
            if self._prepared_for is None or self._marks != _marks_of(self.classifier.network):
                self.classifier.reading  # noqa: B018 (refuses a network that cannot be scored)
                network = self.classifier.network
                if networks.device_of(network) != self.device:
                    network = networks.copied(network).to(self.device)
                self._prepare(network)
                self._prepared_for = self._state(description)
                self._marks = _marks_of(self.classifier.network)

    def follow(self, description: Mapping[str, Any]) -> None:
        """Drop what was prepared, unless it was for this `classifier.describe()` and settings."""
        with NETWORK_LOCK:
            if self._prepared_for != self._state(description):
                self._prepared_for = None

    def _state(self, description: Mapping[str, Any] | None) -> tuple:
        return description, self.identity, self.seed, self.arithmetic

    def __call__(self, images: Tensor, ids: Sequence[str] | None = None) -> Prediction:
        """Classify a batch. Threads may share a method; their calls take turns.

        Args:
            images: [N,C,H,W] pixels, uint8 or float in 0..1, not yet normalised.
            ids: What each image's random draws follow, besides the seed. By default, its pixels.
        """
        self._check(images, ids)
        identities = ids if ids is not None else list(map(pixel_identity, _on_host(images)))
        with NETWORK_LOCK, torch.no_grad():
            self.prepare()
            inputs = self.classifier.preprocessing.normalise(self._send(images))
            fields = self._predict(inputs, identities)
            # Queued together, so that the host waits for the device once.
            fields = {name: values.to("cpu", non_blocking=True) for name, values in fields.items()}
            if self.device.type == "cuda":
                torch.cuda.current_stream(self.device).synchronize()
            arrays = {name: values.numpy().copy() for name, values in fields.items()}
            self._marks = _marks_of(self.classifier.network)  # a pass may itself count in a buffer
        if (broken := np.isnan(arrays["log_probs"]).any(1)).any():
            place = int(broken.argmax())
            name = f"image {place} of the batch" if ids is None else ids[place]
            raise NotFiniteError(place, name, _FP16_ADVICE if self.precision == "fp16" else "")
        return Prediction(confidence=self._confidence(arrays["mu"], arrays["sigma"]), **arrays)

    def _check(self, images: Tensor, ids: Sequence[str] | None) -> None:
        preprocessing = self.classifier.preprocessing
        expected = (preprocessing.channels, *preprocessing.size)
        if not isinstance(images, Tensor) or images.shape[1:] != expected or not len(images):
            found = list(images.shape) if isinstance(images, Tensor) else type(images).__name__
            raise BmcError(
                f"images must be a tensor [N, {', '.join(map(str, expected))}], not {found}; "
                "the classifier's `pixels` makes one from PIL images"
            )
        if ids is not None and len(ids) != len(images):
            raise BmcError(f"there are {len(images)} images but {len(ids)} ids")
        if images.dtype != torch.uint8:
            # A user's transform may overshoot a little; normalised images go far beyond.
            slack = 0.25
            if not (images.is_floating_point() and ((images - 0.5).abs() <= 0.5 + slack).all()):
                raise BmcError("images must be uint8, or floats in 0..1; do not normalise them")

    def _send(self, values: Tensor) -> Tensor:
        """To the device, without waiting for the work that is queued there."""
        if self.device.type == "cuda" and values.is_cpu:
            return values.pin_memory().to(self.device, non_blocking=True)
        return values.to(self.device)

    def _log_probs(self, outputs: Tensor) -> Tensor:
        """NaN wherever a pass overflowed."""
        if self.precision == "fp16":  # where −inf is an overflow, which a softmax would hide
            outputs = outputs.masked_fill(outputs.isinf(), torch.nan)
        return self.classifier.log_probs(outputs)

    def _capped(self, batch: int) -> int:
        return min(batch, self.batch_size or batch)

    def _confidence(self, mu: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        return mu.astype(np.float64)

    @abstractmethod
    def _prepare(self, network: nn.Module) -> None:
        """`network` is on the device, and may be the caller's own."""

    @abstractmethod
    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        """Normalised images → the fields of `Tally.summary`."""
