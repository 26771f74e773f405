"""The rows of the CSV files that are meant for further analysis."""

from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import Any

import numpy as np

from bmc import metrics
from bmc.report import naming
from bmc.report.estimates import METRICS, Estimates
from bmc.report.studies import Entry
from bmc.store import SetName

Record = dict[str, Any]


_WHAT = ("split", "corruption", "severity", "origin", "series", "baseline", "metric")
_RATIO = ("ratio", "ratio_low", "ratio_high")


def from_first_tier(
    make: Callable[[Estimates], Iterator[Record]], tiers: Sequence[Estimates]
) -> list[Record]:
    """Each number once, from the widest comparison that has it."""
    found: dict[tuple, Record] = {}
    for estimates in tiers:
        for record in make(estimates):
            found.setdefault(tuple(map(record.get, _WHAT)), record)
    return list(found.values())


def metric_records(estimates: Estimates) -> Iterator[Record]:
    """One for each series and set, over all the images that the series has."""
    for entry in estimates.study.entries:
        series = entry.series
        for name, result in entry.sets.items():
            images, known = result.images, result.images.labelled()
            timed = images.seconds[~np.isnan(images.seconds)]
            record = {
                **_identity(entry, name),
                "n": len(images),
                "accuracy": metrics.mean(known.correct),
                "ece": metrics.ece(known.confidence, known.correct, estimates.bins)
                if entry.score.probability
                else nan,
                "brier": metrics.mean(known.brier) if entry.score.probability else nan,
                "nll": metrics.mean(known.nll) if entry.score.probability else nan,
                "entropy": metrics.mean(images.entropy),
                "confidence": metrics.mean(images.confidence),
                "error_auroc": metrics.auroc(known.confidence, known.correct),
                "aurc": metrics.aurc(known.confidence, known.correct),
                "mean_passes": metrics.mean(images.passes),
                "intended": result.intended,
                "unreadable": len(result.unreadable),
                "labelled": len(known),
                "bins": estimates.bins,
                "series": entry.label,
                "seed": series.seed,
                "precision": series.precision,
                "weights": series.weights_name,
                "weights_hash": series.weights_hash[:12],
                "approximate": naming.is_approximate(series),
                "milliseconds": 1000 * metrics.mean(timed),
                "device": "; ".join(sorted(result.devices)),
            }
            yield record | {
                f"setting_{key}" if key in record else key: value
                for key, value in series.all_settings.items()
            }


def summary_records(estimates: Estimates) -> Iterator[Record]:
    for scope, by_entry in estimates.resampled.items():
        for entry, found in by_entry.items():
            about = _identity(entry, scope) | {"series": entry.label, "seed": entry.series.seed}
            for metric in found:
                if interval := estimates.interval(scope, entry, metric):
                    sample = _sample(estimates, scope, entry)
                    yield about | {"metric": metric} | interval._asdict() | sample


def difference_records(estimates: Estimates) -> Iterator[Record]:
    for scope, by_entry in estimates.resampled.items():
        for entry, baseline in estimates.pairs():
            about = _identity(entry, scope) | {"series": entry.label, "seed": entry.series.seed}
            about["baseline"] = baseline.label
            for metric in by_entry.get(entry, {}):
                if interval := estimates.difference(scope, entry, baseline, metric):
                    record = about | {"metric": metric} | interval._asdict()
                    record |= _sample(estimates, scope, entry)
                    if METRICS[metric].inflated:  # the ECEs, which the field compares as ratios
                        ratio = estimates.difference(scope, entry, baseline, metric, np.divide)
                        record |= zip(_RATIO, ratio or (), strict=True)
                    yield record


def seed_records(estimates: Estimates) -> Iterator[Record]:
    for scope, by_entry in estimates.resampled.items():
        for label, group in estimates.repeated(scope).items():
            about = _identity(group[0], scope) | {"series": label}
            for metric in dict.fromkeys(metric for entry in group for metric in by_entry[entry]):
                mean, sd, seeds = estimates.across_seeds(scope, label, metric)
                yield about | {"metric": metric, "mean": mean, "sd": sd, "seeds": seeds}


def _identity(entry: Entry, name: SetName) -> Record:
    series = entry.series
    return {
        "dataset": series.dataset,
        "model": series.model,
        "method": series.method,
        "score": entry.score.name,
        **vars(name),
    }


def _sample(estimates: Estimates, scope: SetName, entry: Entry) -> Record:
    sets = estimates.comparisons[scope].by_set[entry]
    return {"n": sum(map(len, sets)), "sets": len(sets), "tier": estimates.tier}
