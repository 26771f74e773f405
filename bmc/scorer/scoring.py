"""A score with the method that feeds it and the rules that come with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bmc import scores
from bmc.data.sets import ImageSet
from bmc.decisions import Rules
from bmc.decisions.strangeness import OUTPUTS
from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.methods.registry import method_for
from bmc.models.classifier import Classifier
from bmc.pipeline import Pipeline, build_pipeline
from bmc.prediction import Prediction
from bmc.runner import RunSummary
from bmc.scores import Score
from bmc.scores.cards import require_fed
from bmc.scores.registry import find_ready

MASKING = ("mask", "hop", "fill", "budget", "tolerance")
SETTINGS = {"bmc": MASKING, "witnesses": ("flip",)}
"""By method, the arguments that a user may give."""


def method_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of these flags or keywords that are a method's, and are set."""
    names = (name for group in SETTINGS.values() for name in group)
    return {name: options[name] for name in names if options.get(name) is not None}


def chosen_score(wanted: object, settings: Mapping[str, Any]) -> Score:
    """The score that `bmc.scores.find` gives. None: the default, or `product` if a mask is set."""
    if wanted is None:
        wanted = scores.DEFAULT if settings.keys().isdisjoint(MASKING) else "product"
    return find_ready(wanted)


def settings_of(score: Score) -> list[str]:
    """The arguments that a user may give to the method behind a score."""
    kinds = (vars(one).get("name", "") for one in method_for(score).__mro__)
    return [name for kind in kinds for name in SETTINGS.get(kind, ())]


@dataclass(frozen=True)
class Scoring:
    """Everything between pixels and an image's row. Its method is not yet prepared."""

    method: Method
    score: Score
    rules: Rules | None

    @classmethod
    def build(
        cls,
        model: Classifier | Callable[[], Classifier],
        score: Score,
        settings: Mapping[str, Any],
        **common: Any,
    ) -> "Scoring":
        """Check the cheap things first, then load the model.

        Args:
            model: A classifier, or a function that loads one.
            score: From `chosen_score`.
            settings: Of the method: some of `settings_of(score)`.
            **common: Those of every `Method`, such as `seed` and `device`.
        """
        allowed, file = settings_of(score), score.file
        for name in settings.keys() - allowed:
            verb = "masks" if name in MASKING else "flips"
            raise BmcError(f"'{score.name}' {verb} nothing, so {name} does not apply.")
        rules = Rules.from_json(file.rules) if file and file.rules is not None else None
        # A score file brings its own settings; one that contradicts them is refused below.
        own = {name: file.valid_for[name] for name in allowed if file and name in file.valid_for}
        maker = partial(method_for(score), **{**own, **settings})
        (method,) = build_pipeline(model, [maker], **common).methods
        assert isinstance(method, Method)
        require_fed([score], [method.card], ready=True)
        if file:
            file.check(method)
        return cls(method, score, rules)

    @property
    def classifier(self) -> Classifier:
        return self.method.classifier

    @property
    def needs(self) -> tuple[str, ...]:
        """The outputs that `measure` reads."""
        return (*self.score.needs, *(self.rules.strangeness.needs if self.rules else ()))

    def run(
        self, images: ImageSet, store: Path, *, to_fit: bool = False, **options: Any
    ) -> RunSummary:
        """Add what a store lacks of these images. `options` are those of `bmc.runner.run`."""
        for_rules = [name for name in OUTPUTS if to_fit and name in self.method.outputs]
        wanted = replace(self.score, needs=(*self.needs, *for_rules))
        return Pipeline(self.classifier, [self.method], [wanted]).run([images], store, **options)

    def measure(self, prediction: Prediction) -> dict[str, np.ndarray]:
        """[N] each: `confidence`, and what `Rules` give of `decision`, `set` and `unknown`."""
        confidence = self.score(prediction)
        decided = self.rules(prediction, confidence).columns() if self.rules else {}
        return {"confidence": confidence, **decided}

    def class_name(self, label: int) -> str:
        names = self.classifier.class_names
        return names[label] if names else str(label)
