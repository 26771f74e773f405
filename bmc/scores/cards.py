"""What is known of a method without its code, and so which scores it can feed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bmc.errors import BmcError
from bmc.prediction import Prediction, kept_for
from bmc.scores.base import Score
from bmc.scores.registry import built_in

OWN_CONFIDENCE = "own_confidence"
"""The output that holds a method's confidence if only the user's code can compute it."""


@dataclass(frozen=True)
class MethodCard:
    """A method writes this into the store, so that no reader has to know its name."""

    title: str
    """Its name in tables and figures."""
    score: str
    """The name of its own score, which is its `confidence`."""
    kinds: tuple[str, ...]
    """Its name, and then those of the methods that it is derived from."""
    outputs: tuple[str, ...] = ()
    """What it gives beyond the outputs that all methods give."""
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Settings that are recorded only where they differ from these values."""

    def own_score(self, settings: Mapping[str, Any]) -> Score:
        """The one place that decides what the method's `confidence` is."""
        if OWN_CONFIDENCE in self.outputs:
            return Score(self.score, _kept_confidence, self.score, (OWN_CONFIDENCE,), True)
        return built_in()[self.score].following(settings)

    def suits(self, score: Score) -> bool:
        """Whether the score is meant for this method, or for any."""
        return not score.methods or not set(score.methods).isdisjoint(self.kinds)

    def feeds(self, score: Score) -> bool:
        """Whether the score is its own, or is meant for it and finds the outputs that it needs."""
        has_outputs = kept_for(score.needs) <= kept_for(self.outputs)
        return score.name == self.score or (self.suits(score) and has_outputs)


def fed_by(cards: Iterable[MethodCard]) -> list[Score]:
    """The built-in scores that at least one of these methods can feed."""
    cards = list(cards)
    return [one for one in built_in().values() if any(card.feeds(one) for card in cards)]


def require_fed(scores: Sequence[Score], cards: Sequence[MethodCard], ready: bool = False) -> None:
    """Refuse a score that none of these methods can feed, and list those that they can.

    With `ready`, the list is for --score, and so leaves out the scores that need a fit.
    """
    for score in scores:
        if any(card.feeds(score) for card in cards):
            continue
        wanted = f"method={' or '.join(score.methods)}" if score.methods else "a method"
        lacks_method = score.methods and not any(card.suits(score) for card in cards)
        if not lacks_method and (outputs := [name for name in score.needs if kept_for([name])]):
            wanted += f" with the output {' and '.join(outputs)}"
        methods = ", ".join(dict.fromkeys(card.kinds[0] for card in cards))
        choices = ", ".join(one.name for one in fed_by(cards) if not (ready and one.fit))
        raise BmcError(
            f"No method here ({methods}) can feed the score {score.name}. Run {wanted}, or "
            f"choose another {'--score' if ready else 'score'}: {choices}."
        )


def _kept_confidence(prediction: Prediction) -> np.ndarray:
    return prediction[OWN_CONFIDENCE]
