"""Reading the store, one set at a time, down to a few numbers per image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import count
from typing import Self

import numpy as np

from bmc import metrics
from bmc.report import naming
from bmc.store import Results, Series, SetName, Store


@dataclass(frozen=True)
class Images:
    """One series' numbers on some images, each [N]. Without a label, the last three are NaN."""

    ids: np.ndarray
    sources: np.ndarray
    confidence: np.ndarray
    entropy: np.ndarray
    passes: np.ndarray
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


@dataclass(frozen=True, eq=False)
class Entry:
    """A series with its results: a row of every table and a curve of every figure."""

    series: Series
    label: str
    label_across_seeds: str
    sets: dict[SetName, SetResult]

    def images(self, name: SetName) -> int:
        return len(self.sets[name].images) if name in self.sets else 0


@dataclass(frozen=True)
class Study:
    """Everything stored about one model on one dataset."""

    dataset: str
    model: str
    entries: list[Entry]

    @property
    def title(self) -> str:
        return naming.printable(f"{self.dataset}, {self.model}")

    @property
    def set_names(self) -> list[SetName]:
        return sorted({name for entry in self.entries for name in entry.sets})


def read_studies(store: Store) -> Iterator[Study]:
    groups = defaultdict(list)
    for series in sorted(store.series(), key=naming.reading_order):
        groups[series.dataset, series.model].append(series)
    for (dataset, model), peers in sorted(groups.items()):
        codes: dict[str, int] = defaultdict(count().__next__)  # integers join faster than ids
        entries = []
        for series in peers:
            sets = {
                name: _reduced(store.read(series, name), name, codes) for name in store.sets(series)
            }
            entries.append(Entry(series, *naming.labels(series, peers), sets))
        yield Study(dataset, model, entries)


def _reduced(results: Results, name: SetName, codes: dict[str, int]) -> SetResult:
    prediction = results.prediction
    correct, brier, nll = np.full((3, len(results.ids)), np.nan)
    known = (results.labels >= 0) & (name.split != "ood")
    labels, log_probs = results.labels[known], prediction.log_probs[known]
    correct[known] = prediction.label[known] == labels
    brier[known] = metrics.brier(log_probs, labels)
    nll[known] = metrics.nll(log_probs, labels)
    images = Images(
        ids=np.array([codes[image] for image in results.ids], dtype=np.int64),
        sources=np.array([codes[source] for source in results.source_ids], dtype=np.int64),
        confidence=prediction.confidence,
        entropy=metrics.entropy(prediction.log_probs),
        passes=prediction.passes.copy(),
        correct=correct,
        brier=brier,
        nll=nll,
    )
    return SetResult(images, results.intended, results.unreadable)
