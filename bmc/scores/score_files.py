"""A fitted score or its rules, what they are valid for, and their JSON file."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bmc.errors import BmcError
from bmc.files import written_atomically
from bmc.prediction import Prediction
from bmc.scores.base import Score
from bmc.scores.formulas import Logistic, Temperature
from bmc.scores.masking import paper
from bmc.scores.registry import built_in

FORMAT = 2
"""Format 1 is the same, without rules and always with a fitted formula."""

KINDS = {"fitted": "bmc", "fitted_vanilla": "vanilla", "temperature": "vanilla"}
"""Each kind of fitted score, and the method whose predictions it reads."""
_OPTIONAL = ("network_settings", "transform_settings")
"""Entries of `valid_for` that are compared only if a file has them."""


@dataclass(frozen=True)
class FittedScore:
    """`check` it against a method once; then call it on that method's predictions."""

    name: str
    formula: Logistic | Temperature | None
    """None: the built-in score called `name`."""
    valid_for: Mapping[str, Any]
    """The method, its settings, the weights and the preprocessing; see `binding`."""
    fitted_on: Mapping[str, Any]
    """For people: the dataset, the model and how many images of what."""
    images: frozenset[str] = field(repr=False)
    """A short digest of each clean image's content."""
    rules: Mapping[str, Any] | None = field(default=None, repr=False)
    """What `bmc.decisions.Rules.from_json` takes."""

    def __call__(self, prediction: Prediction) -> np.ndarray:
        return (self.formula or self.as_score())(prediction)

    def as_score(self) -> Score:
        """As the report and bmc-score take it."""
        if self.formula is None:
            return replace(built_in()[self.name], methods=(self.valid_for["method"],), file=self)
        return Score(
            self.name,
            self.formula,
            self.name.replace("_", " "),
            probability=True,
            methods=(self.valid_for["method"],),
            distribution=getattr(self.formula, "log_probs", None),
            file=self,
        )

    def check(self, method: Any) -> None:
        """Refuse a method or model other than those that this was fitted for."""
        description = method.classifier.describe()
        method.follow(description)  # so that it runs the weights which are checked here
        found = binding(method.name, method.identity, description)
        if differences := self.differences(found):
            raise self.mismatch(differences)

    def differences(self, found: Mapping[str, Any]) -> list[str]:
        def shown(values: Mapping[str, Any], key: str) -> str:
            return str(values.get(key, "unset"))[:32]  # enough of a hash

        return [
            f"{key} is {shown(found, key)}, not {shown(self.valid_for, key)}"
            for key in {**self.valid_for, **found}
            if found.get(key) != self.valid_for.get(key)
            and (key in self.valid_for or key not in _OPTIONAL)
        ]

    def mismatch(self, differences: list[str]) -> BmcError:
        return BmcError(
            f"The score '{self.name}' was fitted for another model or other settings: "
            f"{'; '.join(differences)}. Use those it was fitted for, or fit anew with bmc-fit."
        )

    def has_seen(self, content_hashes: Iterable[str]) -> np.ndarray:
        """Which images it was fitted on, whatever they are now called."""
        return np.array([image_digest(one) in self.images for one in content_hashes], dtype=bool)

    def save(self, path: Path) -> None:
        content = {"format": FORMAT, **asdict(self), "images": " ".join(sorted(self.images))}
        with written_atomically(Path(path)) as draft:
            draft.write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> "FittedScore":
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] not in (1, FORMAT):
                raise ValueError(f"it has format {content['format']}, and this release {FORMAT}")
            return cls(
                name=str(content["name"]),
                formula=_formula(content),
                valid_for=content["valid_for"],
                fitted_on=content["fitted_on"],
                images=frozenset(content["images"].split()),
                rules=content.get("rules"),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"no entry {error}" if isinstance(error, KeyError) else error
            raise BmcError(f"{path} is not a score file from bmc-fit ({reason}).") from error


def _formula(content: Mapping[str, Any]) -> Logistic | Temperature | None:
    method, terms = content["valid_for"]["method"], content["formula"]
    if terms is None:
        if content["name"] not in built_in():
            raise ValueError(f"this release has no score {content['name']!r}")
        return None
    if method not in KINDS.values():
        raise ValueError(f"unknown method {method!r}")
    return (Temperature if "temperature" in terms else Logistic)(**terms)


def binding(method: str, settings: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """What a fit depends on. Eq. 2's settings, the seed, device and precision may change."""
    return {
        "method": method,
        **{name: value for name, value in settings.items() if name not in paper.settings},
        "weights_hash": model["weights_hash"],
        "architecture": model["architecture"],
        "outputs": model["outputs"],
        **model["preprocessing"],
        **{name: model[name] for name in _OPTIONAL if name in model},
    }


def image_digest(content_hash: str) -> str:
    # 48 bits: a million images meet 2,000 fitting images by chance once in 140,000 runs.
    return hashlib.sha256(content_hash.encode()).hexdigest()[:12]
