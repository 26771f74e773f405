"""Finding a method by its name. A module put into this package is found without being listed."""

import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.prediction import kept_for
from bmc.scores import Score


def method_for(score: Score) -> type[Method]:
    """The method to run for a score: the one that it names, or one pass if that is enough."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"bmc.methods.{module.name}")
    known = {method.name: method for method in _descendants(Method)}
    for name in score.methods or ["vanilla", *sorted(known)]:
        if name in known and kept_for(score.needs) <= kept_for(known[name].provides):
            return known[name]
    raise BmcError(f"No single method feeds the score {score.name}. Use it with bmc-run.")


def _descendants(parent: Any) -> Iterator[type[Method]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)
