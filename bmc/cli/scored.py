"""Scoring a user's files through the store, which lets a later run go on where this one stopped."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from bmc.cli.score_options import MODEL_FLAGS, RUNNING_FLAGS
from bmc.data.file_sets import FileSet
from bmc.methods.block_masking import BlockMasking
from bmc.models.loading import load_classifier
from bmc.prediction import Prediction
from bmc.review import next_classes
from bmc.runner import RunSummary, set_name
from bmc.scorer.maps import position_probs
from bmc.scorer.scoring import Scoring
from bmc.scores import Score
from bmc.store import Results, Store


def scoring_of(options: Namespace, score: Score, settings: Mapping[str, Any]) -> Scoring:
    """Loads the model that the flags describe."""
    flags = vars(options)
    model = partial(load_classifier, options.model, **{name: flags[name] for name in MODEL_FLAGS})
    return Scoring.build(model, score, settings, **{name: flags[name] for name in RUNNING_FLAGS})


@contextmanager
def store_in_turn(options: Namespace) -> Iterator[Path]:
    """The store's folder. Its runs share one list of images, which lets them share predictions."""
    store = options.store or options.out.parent / "bmc-store"
    store.mkdir(parents=True, exist_ok=True)
    lock = FileLock(store / ".score.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run in {store}; --store avoids that.", file=sys.stderr)
        lock.acquire()
    try:
        yield store
    finally:
        lock.release()


def counts_text(summary: RunSummary, images: FileSet, store: Path) -> str:
    skipped = f", {len(images.skipped):,} skipped" if images.skipped else ""
    return (
        f"{summary.computed + summary.reused:,} scored ({summary.reused:,} of them from {store}), "
        f"{len(summary.unreadable):,} unreadable{skipped}."
    )


@dataclass(frozen=True)
class Scored:
    """The readable images with their results, row for row."""

    scoring: Scoring
    images: FileSet
    results: Results
    """Its `measured` is that of `Scoring.measure`."""
    masking: BlockMasking
    """What makes the maps. It is prepared only if one has to be run."""
    left_out: list[Path]
    """The files that could not be read."""

    @classmethod
    def of(
        cls, scoring: Scoring, images: FileSet, options: Namespace, for_maps: Mapping[str, Any]
    ) -> "Scored":
        """`for_maps` are the settings of `BlockMasking`, if the score's own method is another."""
        masking = scoring.method
        kept = ["position_probs"] if options.maps and isinstance(masking, BlockMasking) else []
        if not isinstance(masking, BlockMasking):
            common = {name: vars(options)[name] for name in RUNNING_FLAGS}
            masking = BlockMasking(scoring.classifier, **for_maps, **common)

        def measure(prediction: Prediction, _: object) -> dict[str, Any]:
            shown = {"next_classes": next_classes(prediction)} if options.html else {}
            return scoring.measure(prediction) | {name: prediction[name] for name in kept} | shown

        with store_in_turn(options) as store:
            summary = scoring.run(images, store, dataset="images", workers=options.workers)
            outputs = [*scoring.needs, *kept]
            results = Store(store).read(summary.series[0], set_name(images), outputs, measure)
        print(counts_text(summary, images, store))
        places = {name: index for index, name in enumerate(images.ids)}
        readable = images.select([places[name] for name in results.ids])
        left_out = [images.path(places[name]) for name in sorted(summary.unreadable)]
        return cls(scoring, readable, results, masking, left_out)

    def pixels(self, row: int) -> np.ndarray:
        """[H,W,C] as the model saw them."""
        return self.images.pixels(row, self.scoring.classifier.preprocessing.fit)

    def position_probs(self, row: int) -> np.ndarray:
        """Of the row's label, on `masking.grid`: from the store if it was read, or else run now."""
        if "position_probs" in self.results.measured:
            return self.results.measured["position_probs"][row]
        return position_probs(self.masking, self.pixels(row), self.results.prediction.label[row])
