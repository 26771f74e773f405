"""Reading the store, one part at a time, down to a few numbers an image for every score."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from bmc.errors import BmcError
from bmc.prediction import kept_for
from bmc.report import naming
from bmc.report.readings import (
    DISTRIBUTION_NUMBERS,
    Reading,
    distribution_numbers,
    fitting_images,
    originals,
)
from bmc.report.studies import Entry, Images, SetResult, Study
from bmc.scores import Score, built_in
from bmc.scores.cards import require_fed
from bmc.scores.score_files import binding
from bmc.store import CLEAN, Results, Rows, Series, SetName, Store

READERS = 2


def read_studies(
    store: Store, scores: Sequence[Score] = (), chosen: Sequence[Series] | None = None
) -> Iterator[Study]:
    """One study for each dataset and model.

    Args:
        store: Where the predictions are.
        scores: Wanted besides the methods' own and those that runs asked for. One that no series
            can give is an error, raised after the last study at the latest.
        chosen: The series to read. By default, all.
    """
    everything = store.series() if chosen is None else chosen
    require_fed(scores, [series.card for series in everything])
    groups = defaultdict(list)
    for series in sorted(everything, key=naming.reading_order):
        groups[series.dataset, series.model].append(series)
    given: set[str] = set()
    obstacles: dict[str, list[str]] = defaultdict(list)
    gatherings = {subject: _Gathering(store, groups[subject]) for subject in sorted(groups)}
    # Arrow and NumPy release the interpreter, so the next study is read while this one is drawn.
    pool = ThreadPoolExecutor(READERS)
    try:
        found = pool.map(lambda one: list(one.entries(scores)), gatherings.values())
        for (subject, gathering), entries in zip(gatherings.items(), found, strict=True):
            given |= {entry.score.name for entry in entries}
            for name, sentence in gathering.obstacles:
                obstacles[name].append(sentence)
            gaps = list(dict.fromkeys(sentence for _, sentence in gathering.obstacles))
            yield Study(*subject, entries, gaps)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    for score in scores:
        if score.name not in given:
            reasons = "\n".join(dict.fromkeys(obstacles[score.name]))
            choices = sorted(
                name
                for name, one in built_in().items()
                if name not in obstacles and any(series.card.feeds(one) for series in everything)
            )
            raise BmcError(f"{reasons}\nOther choices are {', '.join(choices)}.")


@dataclass
class _Gathering:
    store: Store
    peers: Sequence[Series]
    obstacles: list[tuple[str, str]] = field(default_factory=list)
    """A score's name, and why some series does not give it in full."""
    codes: dict[str, int] = field(default_factory=lambda: defaultdict(count().__next__))
    """By image id. Integers join faster."""

    def entries(self, scores: Sequence[Score]) -> Iterator[Entry]:
        wanted = self._asked_by_runs({score.name for score in scores}) + list(scores)
        wanted.sort(key=naming.score_order)
        # The settings of a method's own score mean nothing to another.
        without_scoring = [series.without(series.score.settings) for series in self.peers]
        # Series that differ in α alone have the same outputs. The last gets their further scores.
        last = {series.keys: series for series in self.peers}
        for series, plain in zip(self.peers, without_scoring, strict=True):
            further = self._further(series, wanted) if last[series.keys] is series else []
            own, *others = readings = [Reading(series.score), *further]
            by_score = self._sets(series, readings)
            yield Entry(series, own.score, *naming.labels(series, self.peers), by_score[0])
            for reading, sets in zip(others, by_score[1:], strict=True):
                labels = naming.labels(plain, without_scoring, reading.score)
                entry = Entry(plain, reading.score, *labels, sets, False, reading.note)
                if self._has_images(entry, by_score[0]):
                    yield entry

    def _asked_by_runs(self, given: set[str]) -> list[Score]:
        """A store may be a stranger's, so no code or file that it names is loaded."""
        names = {name for series in self.peers for name in series.scores} - given
        for name in sorted(names - built_in().keys()):
            sentence = f"A run asked for {name}, which is not built in: add it with --scores."
            self.obstacles.append((name, sentence))
        return [built_in()[name] for name in names & built_in().keys()]

    def _further(self, series: Series, wanted: Sequence[Score]) -> list[Reading]:
        readings = []
        for score in wanted:
            if score.name == series.card.score or not series.card.feeds(score):
                continue
            try:
                readings.append(self._reading(series, score))
            except BmcError as error:
                self.obstacles.append(
                    (score.name, f"No {score.name} for {self._named(series)}: {error}")
                )
        return readings

    def _reading(self, series: Series, score: Score) -> Reading:
        if file := score.file:
            if found := file.differences(
                binding(series.method, series.settings, series.description)
            ):
                raise file.mismatch(found)
            return Reading(
                score, note=f"{score.title} leaves out its fitting images and their copies."
            )
        if score.fit is None:
            return Reading(score)
        if (sample := fitting_images(self.store, series, score.needs)) is None:
            outputs = " with " + " and ".join(score.needs) if kept_for(score.needs) else ""
            raise BmcError(
                f"it is fitted on clean images{outputs}, and none is stored. "
                + _advice(series, score, " split=clean" if not outputs else "")
            )
        return Reading.cross_fitted(score, sample)

    def _sets(self, series: Series, readings: Sequence[Reading]) -> list[dict[SetName, SetResult]]:
        """For each reading, its results on every set."""
        has_fits = any(reading.needs_originals for reading in readings)
        clean_hashes = self.store.content_hashes(series, CLEAN) if has_fits else {}

        def measure(rows: Rows) -> dict[str, np.ndarray]:
            contents = originals(rows, clean_hashes) if has_fits else rows.content_hashes
            shared = distribution_numbers(rows.prediction.log_probs, rows.truth)
            return {
                f"{number} {name}": values
                for number, reading in enumerate(readings)
                for name, values in (shared | reading.numbers(rows, contents)).items()
            }

        needs = {output for reading in readings for output in reading.score.needs}
        by_score: list[dict[SetName, SetResult]] = [{} for _ in readings]
        for name in self.store.sets(series):
            results = self.store.reduced(series, name, needs, measure)
            common = self._images(results, name)
            for number, reading in enumerate(readings):
                by_score[number][name] = _scored(common, results, number, reading.score)
        return by_score

    def _images(self, results: Results, name: SetName) -> Images:
        """What all scores of a series share. The rest is NaN."""
        prediction = results.prediction
        known = (results.truth >= 0) & (name.split != "ood")
        return Images(
            ids=np.array([self.codes[image] for image in results.ids], dtype=np.int64),
            sources=np.array([self.codes[source] for source in results.source_ids], dtype=np.int64),
            passes=prediction.passes,
            cost=prediction.passes + prediction.outputs.get("dropout_passes", 0),
            seconds=results.seconds,
            correct=np.where(known, prediction.label == results.truth, np.nan),
            **dict.fromkeys(("confidence", *DISTRIBUTION_NUMBERS), np.full(len(known), np.nan)),
        )

    def _has_images(self, entry: Entry, own: dict[SetName, SetResult]) -> bool:
        """Also notes what it lacks of the images that the method's own score has."""
        score, stored = entry.score, sum(len(result.images) for result in own.values())
        scored = sum(len(result.images) for result in entry.sets.values())
        named = self._named(entry.series)
        if score.file and not scored:
            sentence = f"No {score.name} for {named}: it was fitted on all of these images."
            self.obstacles.append((score.name, sentence))
        elif not score.file and (scored < stored or not stored):
            outputs = " and ".join(name for name in score.needs if kept_for([name])) or "results"
            sentence = (
                f"{score.name} needs {outputs}, which {stored - scored:,} of the {stored:,} stored "
                f"images of {named} lack. {_advice(entry.series, score)}"
            )
            self.obstacles.append((score.name, sentence))
        return scored > 0

    def _named(self, series: Series) -> str:
        return f"{series.method} on {series.dataset}, {series.model}"


def _advice(series: Series, score: Score, more: str = "") -> str:
    wanted = score.name if score.name in built_in() else f"MODULE:{score.name}"
    settings = f"method={series.method} 'scores=[{wanted}]'{more}"
    return f"This run adds them: the same bmc-run, with {settings}."


def _scored(common: Images, results: Results, number: int, score: Score) -> SetResult:
    found = {
        name: results.measured.get(f"{number} {name}", np.empty(0))
        for name in ("confidence", *DISTRIBUTION_NUMBERS)
    }
    has_calibration = ~np.isnan(common.correct) & score.probability
    for name in ("brier", "nll"):
        found[name] = np.where(has_calibration, found[name], np.nan)
    images = replace(common, **found)
    unscored = np.isnan(images.confidence)
    # A score that covers fewer images counts as a shorter run, and takes nothing from the others.
    return SetResult(
        images.where(~unscored) if unscored.any() else images,
        results.intended - int(unscored.sum()),
        results.unreadable,
        frozenset(filter(None, results.devices)),
    )
