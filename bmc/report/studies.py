"""What the report compares: a few numbers an image, for each series under each score."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from bmc import metrics
from bmc.report import naming
from bmc.scores import Score
from bmc.store import Series, SetName


@dataclass(frozen=True)
class Images:
    """One series' numbers on some images, each [N].

    Without a label, the last three are NaN. So are the last two for a score that is no probability.
    """

    ids: np.ndarray
    sources: np.ndarray
    confidence: np.ndarray
    entropy: np.ndarray
    passes: np.ndarray
    cost: np.ndarray
    """Passes in all: for the ensemble, those of both halves."""
    seconds: np.ndarray
    """NaN where the store has no time."""
    correct: np.ndarray
    brier: np.ndarray
    nll: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, keep: np.ndarray) -> Self:
        return type(self)(*(column[keep] for column in vars(self).values()))

    def labelled(self) -> Self:
        return self.where(~np.isnan(self.correct))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class SetResult:
    images: Images
    intended: int
    unreadable: list[str]
    devices: frozenset[str] = frozenset()
    """What the times were measured on."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A series under one score: a row of every table and a curve of every figure."""

    series: Series
    score: Score
    label: str
    label_across_seeds: str
    sets: dict[SetName, SetResult]
    is_own: bool = True
    """Whether the score is the method's own, and not a further one."""
    note: str = ""
    """How the score was fitted, for the notes of a table."""

    @property
    def passes(self) -> float:
        """An image, on average."""
        return self._mean("cost")

    @property
    def seconds(self) -> float:
        """An image, on average over those whose time was recorded; NaN without any."""
        return self._mean("seconds")

    def _mean(self, column: str) -> float:
        values = np.concatenate([[], *(getattr(r.images, column) for r in self.sets.values())])
        return metrics.mean(values[~np.isnan(values)])

    def images(self, name: SetName) -> int:
        return len(self.sets[name].images) if name in self.sets else 0

    def reach(self, scope: SetName) -> int:
        """How many images runs asked for, over the sets of this split and origin."""
        family = scope.split, scope.origin
        return sum(r.intended for n, r in self.sets.items() if (n.split, n.origin) == family)


@dataclass(frozen=True)
class Study:
    """Everything stored about one model on one dataset."""

    dataset: str
    model: str
    entries: list[Entry]
    score_gaps: list[str] = field(default_factory=list)
    """Sentences on the scores that were asked for and are missing, or cover fewer images."""

    @property
    def title(self) -> str:
        return naming.printable(f"{self.dataset}, {self.model}")

    @property
    def devices(self) -> set[str]:
        return {device for e in self.entries for r in e.sets.values() for device in r.devices}

    @property
    def set_names(self) -> list[SetName]:
        return sorted({name for entry in self.entries for name in entry.sets})

    @property
    def tiers(self) -> int:
        """How many comparisons it takes, from the longest runs alone to all of them."""
        return max(
            (len(self._reaches(e, name)) for e in self.entries for name in self._families),
            default=1,
        )

    def compared(self, scope: SetName, tier: int) -> list[Entry]:
        """Tier 0 has the series that reach furthest, so that a short run takes nothing from them.

        Each further tier admits the next shorter ones.
        """
        return [
            entry
            for entry in self.entries
            if entry.reach(scope) in self._reaches(entry, scope)[: tier + 1]
        ]

    @property
    def _families(self) -> set[SetName]:
        return {SetName(name.split, origin=name.origin) for name in self.set_names}

    def _reaches(self, entry: Entry, scope: SetName) -> list[int]:
        peers = (other for other in self.entries if other.series.seed == entry.series.seed)
        return sorted({other.reach(scope) for other in peers} - {0}, reverse=True)
