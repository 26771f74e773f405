"""Scores turn a method's outputs into one number an image. Higher always means more trusted.

Each built-in score is here under its name, as in `bmc.scores.product(prediction)`.
"""

from bmc.scores import registry
from bmc.scores.base import Score, score
from bmc.scores.cards import MethodCard
from bmc.scores.registry import built_in, find

__all__ = ["MethodCard", "Score", "built_in", "find", "score"]

DEFAULT = "support"
"""What bmc-score writes."""


def __getattr__(name: str) -> Score:
    # Python also asks here for a submodule that is not yet imported, which must not load the rest.
    if not name.startswith("_") and name not in registry.module_names() and name in built_in():
        return built_in()[name]
    raise AttributeError(f"module 'bmc.scores' has no attribute {name!r}")
