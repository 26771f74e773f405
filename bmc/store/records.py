"""What goes into the store and what comes out of it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from bmc.prediction import Prediction
from bmc.scores import MethodCard, Score


@dataclass(frozen=True, order=True)
class SetName:
    """One set of a dataset: the clean images, one corruption at one level, or an OOD set."""

    split: str
    corruption: str = ""
    severity: int = 0
    origin: str = ""

    def __str__(self) -> str:
        fields = (self.split, self.corruption, self.severity, self.origin)
        return "-".join(str(value) for value in fields if value)


CLEAN = SetName("clean")


@dataclass(frozen=True)
class Subject:
    """What all the methods of one run share."""

    dataset: str
    model: str
    weights_hash: str
    seed: int = 0
    description: Mapping[str, Any] = field(default_factory=dict)
    """Everything else about the model that changes its predictions."""
    weights_source: str = ""
    """A path or hub name. New weights under the same source replace the old ones."""
    view: Any = None
    """Whatever about the model changes the dataset's labels or generated images, as JSON."""
    classes: Any = None
    """The part of that which decides the labels."""


@dataclass(frozen=True)
class Inference:
    """One method at the settings that change its stored numbers."""

    method: str
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    precision: str = "fp32"
    version: int = 1


@dataclass(frozen=True)
class Listing:
    """Some images of one set. A true class of -1 means none; an empty hash, an unreadable file."""

    ids: Sequence[str]
    source_ids: Sequence[str]
    content_hashes: Sequence[str]
    truth: Sequence[int] | np.ndarray

    def select(self, indices: Sequence[int]) -> "Listing":
        return Listing(*([column[i] for i in indices] for column in vars(self).values()))


@dataclass(frozen=True)
class Series:
    """One method at one setting, on one dataset and model: a row of a table, a curve."""

    dataset: str
    model: str
    weights_hash: str
    method: str
    settings: Mapping[str, Any] = field(hash=False)
    """Those of the inference and of the own score; for the ensemble, of both halves."""
    seed: int
    precision: str
    experiments: tuple[str, ...]
    """The presets that asked for it."""
    keys: tuple[str, ...]
    """Where its rows are: one key, or BMC's and MC dropout's for the ensemble."""
    description: Mapping[str, Any] = field(hash=False)
    weights_name: str
    """The weights' file or hub name, without its folder."""
    view: str
    """Which of the dataset's manifests apply."""
    asked: Mapping[SetName, int] = field(compare=False, repr=False)
    """The most images that a run asked for, by set."""
    card: MethodCard
    scores: tuple[str, ...] = ()
    """The further scores that runs asked for."""

    @property
    def score(self) -> Score:
        """Its own, which gives `confidence`."""
        return self.card.own_score(self.settings)

    @property
    def all_settings(self) -> dict[str, Any]:
        """`settings`, and those that it leaves out because they are at their defaults."""
        defaults = self.card.defaults.items()
        return {**self.settings, **{k: v for k, v in defaults if k not in self.settings}}

    def without(self, names: Container[str]) -> "Series":
        """For labels: the same series, less these settings."""
        settings, defaults = (
            {name: value for name, value in mapping.items() if name not in names}
            for mapping in (self.settings, self.card.defaults)
        )
        return replace(self, settings=settings, card=replace(self.card, defaults=defaults))


@dataclass(frozen=True)
class Rows:
    """Some images of one set, with one series' prediction for them. Each array is [N]."""

    ids: np.ndarray
    source_ids: np.ndarray
    content_hashes: np.ndarray
    source_hashes: np.ndarray
    """Of the image that each is a copy of; None where the manifest does not say."""
    truth: np.ndarray
    """The true class as the manifest now has it, or -1."""
    seconds: np.ndarray
    """In the method, without its preparation; NaN where that was not recorded."""
    devices: np.ndarray
    """What those seconds were measured on, or None."""
    prediction: Prediction

    def take(self, keep: np.ndarray) -> "Rows":
        """Those that a mask or indices choose."""
        columns = {name: getattr(self, name)[keep] for name in _ROW_COLUMNS}
        return Rows(**columns, prediction=self.prediction.take(keep))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        columns = {n: np.concatenate([getattr(part, n) for part in parts]) for n in _ROW_COLUMNS}
        return Rows(**columns, prediction=Prediction.joined([part.prediction for part in parts]))


_ROW_COLUMNS = [column.name for column in fields(Rows) if column.name != "prediction"]


@dataclass(frozen=True)
class Results(Rows):
    """One series on one whole set, in the manifest's order."""

    intended: int
    """Images asked for: those here, the unreadable ones and those not yet run."""
    unreadable: list[str]
    measured: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What the `measure` given to `Store.read` returned, for all these images."""

    def take(self, keep: np.ndarray) -> "Results":
        measured = {name: values[keep] for name, values in self.measured.items()}
        return replace(self, **vars(super().take(keep)), measured=measured)
