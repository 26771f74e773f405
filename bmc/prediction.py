"""The one result type of every method: what the network said, as named arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bmc.errors import BmcError

COMMON = ("label", "log_probs", "mu", "sigma", "votes", "passes")
"""The outputs that every method gives."""


@dataclass(frozen=True)
class Prediction:
    """One entry an image. A pass is one input that the network sees, such as a masked variant.

    `prediction[name]` is any output: one of the fields below, or of the method's further ones.
    """

    label: np.ndarray
    """[N] the predicted class. The true one is called `truth` wherever the two meet."""
    confidence: np.ndarray
    """[N] the method's own score in [0, 1]; higher means more trusted."""
    log_probs: np.ndarray
    """[N, classes] natural logarithm of the softmax, averaged over the passes."""
    mu: np.ndarray
    """[N] mean probability of `label` over the passes."""
    sigma: np.ndarray
    """[N] its population standard deviation."""
    votes: np.ndarray
    """[N] passes whose top class is `label`."""
    passes: np.ndarray
    """[N] passes used."""
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The method's further outputs, each [N] or [N, width]."""

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in COMMON:
            return getattr(self, name)
        if not self.has(name):
            raise BmcError(
                f"This prediction has no output {name!r}, only {', '.join(self.arrays())}. "
                "A score gets from the store only the outputs that it lists in needs=."
            )
        if name == "logits":
            return self.log_probs + self.outputs["log_partition"][:, None]
        return self.outputs[name]

    @property
    def position_probs(self) -> np.ndarray | None:
        """[N, positions] probability of `label` under each mask, row-major; NaN where not run."""
        return self.outputs.get("position_probs")

    def has(self, *names: str) -> bool:
        """Whether it has all these outputs."""
        return kept_for(names) <= self.outputs.keys()

    def arrays(self) -> dict[str, np.ndarray]:
        """Every output that is kept, by name."""
        return {name: getattr(self, name) for name in COMMON} | dict(self.outputs)

    def take(self, rows: Any) -> "Prediction":
        """Some of the images. `rows` is a slice, indices or a mask."""
        arrays = {name: values[rows] for name, values in self.arrays().items()}
        return Prediction.of(arrays, self.confidence[rows])

    def without_distributions(self) -> "Prediction":
        """Only what is one number an image, so that memory does not grow with the classes."""
        narrow = {name: values for name, values in self.outputs.items() if values.ndim == 1}
        return replace(self, log_probs=np.empty((len(self), 0), np.float32), outputs=narrow)

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], confidence: np.ndarray) -> "Prediction":
        """From outputs by name, as `arrays()` gives them."""
        further = {name: values for name, values in arrays.items() if name not in COMMON}
        return cls(confidence=confidence, outputs=further, **{n: arrays[n] for n in COMMON})

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        """The images of all parts in turn, with the outputs that every part has."""
        names = [name for name in parts[0].arrays() if all(part.has(name) for part in parts)]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in names}
        return cls.of(arrays, np.concatenate([part.confidence for part in parts]))


def kept_for(names: Iterable[str]) -> set[str]:
    """The further outputs that must be kept to give these.

    Logits are the log-probabilities plus one number an image, so only that number is kept.
    """
    return {"log_partition" if name == "logits" else name for name in names} - set(COMMON)
