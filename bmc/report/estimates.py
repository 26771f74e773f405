"""The summary numbers of a study, each with its bootstrap resamples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bmc import metrics
from bmc.metrics import Bootstrap, Interval
from bmc.report.comparisons import Comparison, Comparisons
from bmc.report.studies import Entry, Images, Study
from bmc.store import CLEAN, SetName

HIGH_CONFIDENCE = 0.9
ENTROPY_BINS = 40


@dataclass(frozen=True)
class Metric:
    heading: str
    percent: bool = False
    highest: float = 1.0
    inflated: bool = False
    """Whether repeated images raise it, so that its interval needs centring."""


METRICS = {
    "accuracy": Metric("Accuracy %", percent=True),
    "ece": Metric("ECE", inflated=True),
    "median_ece": Metric("Median ECE", inflated=True),
    "pooled_ece": Metric("Pooled ECE", inflated=True),
    "chance_ece": Metric("Median ECE by chance"),
    "brier": Metric("Brier", highest=2),
    "nll": Metric("NLL", highest=np.inf),
    "confident_accuracy": Metric(f"Accuracy % at ≥ {HIGH_CONFIDENCE}", percent=True),
    "confident_share": Metric(f"Images % at ≥ {HIGH_CONFIDENCE}", percent=True),
    "error_auroc": Metric("Error AUROC"),
    "aurc": Metric("AURC"),
    "peak_entropy": Metric("Peak entropy", highest=np.inf),
    "mean_entropy": Metric("Mean entropy", highest=np.inf),
    "ood_auroc": Metric("OOD AUROC"),
    "ood_fpr95": Metric("FPR95"),
    "ood_auroc_entropy": Metric("OOD AUROC by entropy"),
}

Resampled = dict[str, np.ndarray]
"""By metric, [1 + resamples] as `Bootstrap` returns them."""


class Estimates:
    def __init__(self, study: Study, bins: int, resamples: int, tier: int = 0) -> None:
        self.study, self.bins, self.resamples, self.tier = study, bins, resamples, tier
        self.comparisons = Comparisons(study, tier)
        self._bootstraps: dict[bytes, Bootstrap] = {}
        self.resampled = {
            scope: self._measure(comparison) for scope, comparison in self.comparisons.items()
        }
        self._bootstraps.clear()

    @property
    def title(self) -> str:
        return self.study.title + (f", with shorter runs ({self.tier})" if self.tier else "")

    def interval(self, scope: SetName, entry: Entry, metric: str) -> Interval | None:
        values = self.resampled[scope].get(entry, {}).get(metric)
        if values is None:
            return None
        kind = METRICS[metric]
        bounds = np.clip(metrics.interval(values, centred=kind.inflated), 0, kind.highest)
        return Interval(*bounds.tolist())

    def difference(
        self, scope: SetName, entry: Entry, baseline: Entry, metric: str, by: np.ufunc = np.subtract
    ) -> Interval | None:
        """Paired, since both have the same resamples. `by=np.divide` gives their ratio."""
        ours, theirs = (self.resampled[scope].get(e, {}).get(metric) for e in (entry, baseline))
        if ours is None or theirs is None or metric == "chance_ece":
            return None
        with np.errstate(invalid="ignore", divide="ignore"):  # both NLLs may be infinite
            return metrics.interval(by(ours, theirs), centred=METRICS[metric].inflated)

    def pairs(self) -> Iterator[tuple[Entry, Entry]]:
        """Each series with every earlier one of the same seed and weights."""
        entries = self.study.entries
        for index, entry in enumerate(entries):
            for baseline in entries[:index]:
                ours, theirs = entry.series, baseline.series
                if (ours.seed, ours.weights_hash) == (theirs.seed, theirs.weights_hash):
                    yield entry, baseline

    def across_seeds(self, scope: SetName, label: str, metric: str) -> tuple[float, float, int]:
        """Mean and sample standard deviation over the seeds that have a value, and their number."""
        by_entry = self.resampled[scope]
        found = (by_entry[e].get(metric) for e in by_entry if e.label_across_seeds == label)
        values = [array[0] for array in found if array is not None and np.isfinite(array[0])]
        if len(values) < 2:
            return np.nan, np.nan, len(values)
        return float(np.mean(values)), float(np.std(values, ddof=1)), len(values)

    def repeated(self, scope: SetName) -> dict[str, list[Entry]]:
        """The entries that differ in seed alone, by the label they share."""
        groups = defaultdict(list)
        for entry in self.resampled[scope]:
            groups[entry.label_across_seeds].append(entry)
        return {label: group for label, group in groups.items() if len(group) > 1}

    def _measure(self, comparison: Comparison) -> dict[Entry, Resampled]:
        is_ood = comparison.scope.split == "ood"
        inliers = self.comparisons[CLEAN].pooled if is_ood and CLEAN in self.comparisons else {}
        everything = [*comparison.pooled.values(), *inliers.values()]
        sources = np.unique(np.concatenate([images.sources for images in everything]))
        if (key := sources.tobytes()) not in self._bootstraps:  # levels share their sets' results
            self._bootstraps[key] = Bootstrap(sources, self.resamples)
        bootstrap = self._bootstraps[key]
        if not is_ood:
            return {e: self._on_labelled(bootstrap, comparison, e) for e in comparison.by_set}
        return {
            entry: _on_outliers(
                bootstrap, entry, images, inliers.get(entry), entropy_range(comparison)
            )
            for entry, images in comparison.pooled.items()
        }

    def _on_labelled(self, bootstrap: Bootstrap, comparison: Comparison, entry: Entry) -> Resampled:
        scope, images = comparison.scope, comparison.pooled[entry]
        resample = bootstrap.of(images.sources)
        confidence, correct = images.confidence, images.correct
        is_one_set = scope.split == "clean" or scope.corruption
        found = {"accuracy": resample(metrics.mean, correct)}
        if is_one_set or not scope.severity:
            found["error_auroc"] = resample(metrics.auroc, confidence, correct)
            found["aurc"] = resample(metrics.aurc, confidence, correct)
        if not entry.score.probability:
            return found
        sets = comparison.by_set[entry]
        eces = [
            bootstrap(metrics.ece, one.sources, one.confidence, one.correct, self.bins)
            for one in sets
        ]
        found |= {
            "ece" if is_one_set else "median_ece": np.median(eces, axis=0),
            "confident_accuracy": resample(
                metrics.accuracy_above, confidence, correct, HIGH_CONFIDENCE
            ),
            "confident_share": resample(metrics.mean, confidence >= HIGH_CONFIDENCE),
        }
        if not is_one_set and not scope.severity:
            found["pooled_ece"] = resample(metrics.ece, confidence, correct, self.bins)
            by_set = [metrics.chance_ece(one.confidence, self.bins) for one in sets]
            found["chance_ece"] = np.median(by_set, axis=0).mean(keepdims=True)
        if is_one_set or not scope.severity:
            found["brier"] = resample(metrics.mean, images.brier)
            found["nll"] = resample(metrics.mean, images.nll)
        return found


def entropy_range(comparison: Comparison) -> float:
    """The last edge of the histogram that all its series share: the next tenth above the data."""
    highest = max(images.entropy.max() for images in comparison.pooled.values())
    return float(np.floor(highest * 10) + 1) / 10


def _on_outliers(
    bootstrap: Bootstrap, entry: Entry, ood: Images, clean: Images | None, top: float
) -> Resampled:
    resample = bootstrap.of(ood.sources)
    found = {
        "peak_entropy": resample(metrics.mode, ood.entropy, ENTROPY_BINS, top),
        "mean_entropy": resample(metrics.mean, ood.entropy),
    }
    if entry.score.probability:
        found["confident_share"] = resample(metrics.mean, ood.confidence >= HIGH_CONFIDENCE)
    if clean is not None:
        both = Images.joined([clean, ood])
        resample = bootstrap.of(both.sources)
        is_clean = np.arange(len(both)) < len(clean)
        found["ood_auroc"] = resample(metrics.auroc, both.confidence, is_clean)
        found["ood_fpr95"] = resample(metrics.fpr95, both.confidence, is_clean)
        found["ood_auroc_entropy"] = resample(metrics.auroc, -both.entropy, is_clean)
    return found
