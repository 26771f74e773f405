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
from bmc.engine.forward import require_path
from bmc.engine.grid import require_count
from bmc.engine.turns import NETWORK_LOCK
from bmc.engine.whole import WholeForward
from bmc.errors import BmcError, NotFiniteError
from bmc.models.classifier import Classifier
from bmc.models.settings_digest import settings_digest
from bmc.prediction import COMMON, Prediction, kept_for
from bmc.runtime import resolve_device
from bmc.scores import MethodCard, Score
from bmc.scores.cards import OWN_CONFIDENCE
from bmc.scores.distribution import softmax
from bmc.scores.registry import is_built_in

_FP16_ADVICE = "; fp16 overflows easily, so try bf16 or fp32"


def require_between(name: str, value: Any, low: float, high: float, *, ends: bool) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (low < value < high or (ends and value in (low, high)))):
        raise BmcError(
            f"{name} must lie {'' if ends else 'strictly '}between {low} and {high}, not {value!r}"
        )
    return float(value)


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise BmcError(f"{name} is true or false, not {value!r}")
    return value


def _marks_of(network: nn.Module) -> list[tuple[int, int]]:
    """Changes when a weight is replaced or written to, at far less cost than a hash."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    # Not `data_ptr`, which would make a copy of a weight that the engine shares.
    return [
        (one.untyped_storage()._cdata, 0 if one.is_inference() else one._version) for one in tensors
    ]


def _on_host(images: Tensor) -> np.ndarray:
    return (images.float() if images.is_floating_point() else images).numpy(force=True)


def _log_partition(method: str, logits: np.ndarray, log_probs: np.ndarray) -> np.ndarray:
    """[N] the one number by which an image's logits exceed its log-probabilities."""
    if logits.shape == log_probs.shape:
        offsets = logits.max(axis=1) - log_probs.max(axis=1)
        if np.allclose(np.exp(logits - offsets[:, None]), np.exp(log_probs), atol=1e-3):
            return offsets
    raise BmcError(f"{method}'s logits must be those of its log_probs. Give others another name.")


class Method(ABC):
    """Runs the network and keeps named outputs. Scores turn those into confidences.

    A subclass writes `_prepare` and `_predict`. In place of a `score`, it may define
    `_confidence(mu, sigma)`.

    Args:
        classifier: From `load_classifier`.
        seed: Of every random draw.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. By default, the network's own.
        precision: `fp32`, `bf16` or `fp16`.
        batch_size: The most inputs in one call of the network.
        path: The engine's: `auto`, `sparse`, `dense`, or `plain` for the network as it is.
        emulate: Allow a half precision that the device lacks, though it is far slower.
    """

    name: ClassVar[str]
    """In the store and the CSV files. By default, the class's."""
    title: ClassVar[str]
    """In tables and figures. By default, `name`."""
    score: ClassVar[Score] = softmax
    """Its own, which gives `confidence`: a probability that needs no fit."""
    provides: ClassVar[tuple[str, ...]] = ()
    """The outputs that `_predict` returns beyond those of `Tally.summary`."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that stay out of the store's key at these values, so that a new one keeps it."""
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
        path: str = "auto",
        emulate: bool = False,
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
        self.engine_path = require_path(path)
        runtime.require_precision(precision, self.device, require_flag("emulate", emulate))
        self.provenance: dict[str, str] = {}
        """How it runs, once prepared."""
        self._prepared_for: tuple | None = None
        self._marks: list[tuple[int, int]] = []

    def __init_subclass__(cls) -> None:
        # With its parent's name, a subclass would pass for the parent in the store and the report.
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "title" not in vars(cls):
            cls.title = cls.name
        if not isinstance(cls.score, Score) or not cls.score.probability or cls.score.fit:
            raise BmcError(
                f"{cls.name}.score must be a Score that is a probability and has no fit."
            )

    @property
    def arithmetic(self) -> str:
        """`precision`, or `tf32` where that is what float32 means."""
        return runtime.arithmetic(self.precision, self.device)

    @property
    def settings(self) -> dict[str, Any]:
        """Its own settings that change the stored numbers."""
        return {}

    @property
    def score_settings(self) -> dict[str, Any]:
        """Those of its own score, read from attributes. They need no new inference."""
        return {} if self._keeps_confidence else self._beyond_defaults(self._score_values)

    @property
    def _score_values(self) -> dict[str, Any]:
        return {name: getattr(self, name, value) for name, value in self.score.settings.items()}

    @property
    def outputs(self) -> tuple[str, ...]:
        """Those of `provides` that this network allows."""
        return self.provides

    @property
    def card(self) -> MethodCard:
        """What the store records of it, and what decides the scores that it can feed."""
        kinds = tuple(vars(one)["name"] for one in type(self).__mro__ if "name" in vars(one))
        score = self.name if hasattr(self, "_confidence") else self.score.name
        outputs = (*self.outputs, OWN_CONFIDENCE) if self._keeps_confidence else self.outputs
        return MethodCard(self.title, score, kinds, outputs, dict(self.defaults))

    @property
    def identity(self) -> dict[str, Any]:
        """`settings`; for a user's own method, also a hash of its code and the values it reads."""
        settings = self._beyond_defaults(self.settings)
        if is_library(type(self)):
            return settings
        alone = copy.copy(self)
        vars(alone).update(classifier=None, batch_size=None, seed=None, precision=None)
        del alone.engine_path
        return settings | {"code": settings_digest(alone, {})[:8]}

    def _beyond_defaults(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            k: v for k, v in settings.items() if k not in self.defaults or v != self.defaults[k]
        }

    @property
    def _keeps_confidence(self) -> bool:
        """A report must not need a user's code, so what that computes is stored."""
        return hasattr(self, "_confidence") or not is_built_in(self.score)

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
        return self._scored(arrays, len(images))

    def _scored(self, arrays: dict[str, np.ndarray], count: int) -> Prediction:
        if "logits" in arrays:
            arrays["log_partition"] = _log_partition(
                self.name, arrays.pop("logits"), arrays["log_probs"]
            )
        allowed = {*COMMON, *kept_for(self.provides), "position_probs"}
        for name in [*COMMON, *arrays]:
            if name not in arrays or name not in allowed:
                raise BmcError(
                    f"{self.name} must return the outputs of Tally.summary and those that its "
                    f"`provides` names ({', '.join(sorted(allowed))}), unlike {name!r}."
                )
            if arrays[name].ndim not in (1, 2) or len(arrays[name]) != count:
                shape = list(arrays[name].shape)
                raise BmcError(
                    f"{self.name}'s {name} must be [{count}] or [{count}, width], not {shape}."
                )
        unscored = Prediction.of(arrays, np.full(count, np.nan))
        score = self.score.at(**self._score_values)
        if formula := getattr(self, "_confidence", None):
            score = Score(self.name, lambda one: formula(one.mu, one.sigma), self.title, (), True)
        confidence = score(unscored)
        kept = {OWN_CONFIDENCE: confidence} if self._keeps_confidence else {}
        return Prediction.of(arrays | kept, confidence)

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

    def _whole(self, network: nn.Module) -> WholeForward:
        """`network` ready for whole images, at this method's precision and on its path."""
        size = self.classifier.preprocessing.size
        return WholeForward(network, size, self.precision, self.batch_size, self.engine_path)

    def _capped(self, batch: int) -> int:
        return min(batch, self.batch_size or batch)

    @abstractmethod
    def _prepare(self, network: nn.Module) -> None:
        """`network` is on the device, and may be the caller's own."""

    @abstractmethod
    def _predict(self, inputs: Tensor, ids: Sequence[str]) -> dict[str, Tensor]:
        """Normalised images → the outputs of `Tally.summary`, and those of `provides`."""
