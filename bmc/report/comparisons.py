"""Which images the series are compared on: those that they share.

Seeds make different corrupted images, so sharing is within a seed. A scope is a `SetName`; a
shifted one without a corruption or level stands for all of them, of its own origin only.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bmc.report import naming
from bmc.report.studies import Entry, Images, Study
from bmc.store import SetName

BLUR = SetName("shift", "gaussian_blur", 3)
"""The one distortion under which the paper plots accuracy against confidence."""


@dataclass(frozen=True)
class Comparison:
    scope: SetName
    by_set: dict[Entry, list[Images]]
    """The shared images of each set. Outside OOD, only those with a label."""

    @cached_property
    def pooled(self) -> dict[Entry, Images]:
        return {entry: Images.joined(sets) for entry, sets in self.by_set.items()}

    @property
    def sample(self) -> str:
        """For captions, such as "n = 3,200 in 16 sets"."""
        images = naming.count_text(map(len, self.pooled.values()))
        sets = naming.count_text(map(len, self.by_set.values()))
        several_seeds = len({entry.series.seed for entry in self.by_set}) > 1
        text = f"n = {images}" if sets == "1" else f"n = {images} in {sets} sets"
        return f"{text} per seed" if several_seeds else text


class Comparisons(dict[SetName, Comparison]):
    """Every scope of a study in which there is something to compare."""

    def __init__(self, study: Study, tier: int = 0) -> None:
        names = study.set_names
        for scope in sorted({scope for name in names for scope in _scopes(name)}, key=_order):
            members = [name for name in names if scope in _scopes(name)]
            if by_set := _shared(study.compared(scope, tier), members):
                self[scope] = Comparison(scope, by_set)

    def whole(self, split: str) -> list[Comparison]:
        """One for each origin, with all of its sets."""
        return [c for scope, c in self.items() if scope.split == split and not scope.severity]

    def levels(self, origin: str) -> list[Comparison]:
        return [
            comparison
            for scope, comparison in self.items()
            if scope.origin == origin and scope.severity and not scope.corruption
        ]

    def blurred(self) -> list[Comparison]:
        return [comparison for scope, comparison in self.items() if scope.corruption]


def _scopes(name: SetName) -> list[SetName]:
    if name.split != "shift":
        return [name]
    level = replace(name, corruption="")
    scopes = [replace(level, severity=0), level]
    return [*scopes, name] if replace(name, origin="") == BLUR else scopes


def _order(scope: SetName) -> tuple[int, str, SetName]:
    return list(naming.SPLITS).index(scope.split), scope.origin, scope


def _shared(entries: list[Entry], names: list[SetName]) -> dict[Entry, list[Images]]:
    """A series with nothing in these sets is left out; the others all get the same images."""
    present = [entry for entry in entries if any(entry.images(name) for name in names)]
    by_set: dict[Entry, list[Images]] = {entry: [] for entry in present}
    for seed in {entry.series.seed for entry in present}:
        rivals = [entry for entry in present if entry.series.seed == seed]
        for name in names:
            if not all(entry.images(name) for entry in rivals):
                continue
            own = [entry.sets[name].images for entry in rivals]
            if name.split != "ood":
                own = [images.labelled() for images in own]
            ids = reduce(np.intersect1d, (images.ids for images in own))
            if len(ids):
                for entry, images in zip(rivals, own, strict=True):
                    by_set[entry].append(images.where(np.isin(images.ids, ids)))
    return {entry: sets for entry, sets in by_set.items() if sets}
