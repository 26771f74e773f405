"""What the paper did and published, to number our tables and figures and to set beside them."""

from dataclasses import dataclass, replace
from typing import Any

from bmc.data.strengths import corruptions_text
from bmc.report import naming
from bmc.report.comparisons import Comparison
from bmc.report.studies import Entry, Study
from bmc.store import SetName


@dataclass(frozen=True)
class Experiment:
    numeral: str
    model: str
    """The name of our model that stands for the paper's network."""
    settings: dict[str, Any]
    images: dict[str, int]
    origins: dict[str, str]
    """Like `images`, by split."""
    numbers: dict[str, int]
    """Of its table and each of its figures."""
    published: dict[str, dict[str, float]]
    """By metric and method. Median ECE is at level 3."""
    read_off_plots: tuple[str, ...] = ()
    """Methods whose values the paper took from Ovadia et al.'s plots of other networks."""
    left_out: tuple[str, ...] = ()
    """Methods that belong to another experiment on the same dataset."""


def _values(bmc: float, mc_dropout: float, vanilla: float) -> dict[str, float]:
    return {"bmc": bmc, "mc_dropout": mc_dropout, "vanilla": vanilla}


_SETTINGS: dict[str, Any] = {"mask": 20, "hop": 10, "fill": "noise", "alpha": 0.5, "sigma_scale": 1}
_SETTINGS |= {"passes": 128, "rate": 0.1}
_CIFAR10 = Experiment(
    numeral="I",
    model="resnet20_v1",
    settings=_SETTINGS | {"mask": 3, "hop": 1},
    images={"clean": 10_000, "shift": 80_000, "ood": 26_032},
    origins={"shift": "released", "ood": "svhn"},
    numbers={"table": 9, "accuracy_blur": 4, "ece_shift": 5, "entropy_ood": 6},
    published={
        "accuracy": _values(0.8780, 0.912, 0.905),
        "ece": _values(0.0693, 0.01, 0.05),
        "brier": _values(0.2036, 0.13, 0.15),
        "peak_entropy": {"bmc": 1.066, "mc_dropout": 0.976},
    },
    read_off_plots=("vanilla", "mc_dropout"),
)
_IMAGENET = Experiment(
    numeral="II",
    model="resnet50.tv_in1k",
    settings=_SETTINGS,
    images={"clean": 10_000, "shift": 32_000, "ood": 1000},
    origins={"shift": "released", "ood": "noise"},
    numbers={"table": 10, "accuracy_blur": 7, "ece_shift": 8, "entropy_ood": 9},
    published={
        "accuracy": _values(0.7594, 0.7455, 0.750),
        "ece": _values(0.026, 0.015, 0.040),
        "brier": _values(0.342, 0.35, 0.34),
        "nll": _values(0.998, 1.1, 1.1),
    },
    read_off_plots=("vanilla", "mc_dropout"),
)


def _numbers(table: int, first_figure: int) -> dict[str, int]:
    figures = ("accuracy_clean", "accuracy_blur", "ece_shift", "entropy_ood")
    return {"table": table} | {kind: first_figure + i for i, kind in enumerate(figures)}


_INATURALIST = Experiment(
    numeral="III",
    model="resnet50_inaturalist",
    settings=_SETTINGS,
    images={"clean": 5000, "shift": 15_000, "ood": 1000},
    origins={"shift": "generated", "ood": "noise"},
    numbers=_numbers(11, 10),
    published={
        "ece": _values(0.055, 0.070, 0.007),
        "brier": _values(0.053, 0.101, 0.048),
        "nll": _values(0.109, 0.196, 0.104),
        "median_ece": _values(0.135, 0.345, 0.264),
    },
)
_PLACES365 = replace(
    _INATURALIST,
    numeral="IV",
    model="vgg16_places365",
    numbers=_numbers(12, 14),
    published={
        "ece": _values(0.062, 0.047, 0.043) | {"ensemble": 0.079},
        "brier": _values(0.461, 0.443, 0.449),
        "nll": _values(1.165, 1.112, 1.108),
        "median_ece": _values(0.173, 0.290, 0.201) | {"ensemble": 0.151},
        "peak_entropy": _values(1.43, 1.06, 1.06) | {"ensemble": 1.73},
    },
    left_out=("ensemble",),
)
EXPERIMENTS = {
    "cifar10": [_CIFAR10],
    "imagenet": [_IMAGENET],
    "inaturalist": [_INATURALIST],
    "places365": [
        _PLACES365,
        replace(_PLACES365, numeral="V", numbers=_numbers(13, 18), left_out=()),
    ],
}


def experiments_of(study: Study) -> list[Experiment]:
    """The paper's experiments on this dataset; the ensemble's only if the ensemble was run."""
    experiments = EXPERIMENTS.get(study.dataset, [])
    has_ensemble = any(entry.series.method == "ensemble" for entry in study.entries)
    return experiments if has_ensemble else experiments[:1]


def published(experiment: Experiment, scope: SetName, metric: str) -> dict[str, float]:
    """By method; empty unless the paper measured this metric on this kind of set."""
    kind = {"median_ece": ("shift", 3), "peak_entropy": ("ood", 0)}.get(metric, ("clean", 0))
    return experiment.published.get(metric, {}) if (scope.split, scope.severity) == kind else {}


def departures(experiment: Experiment, comparison: Comparison, entries: list[Entry]) -> list[str]:
    """How the run behind a table differs from the one behind the published values."""
    scope, model = comparison.scope, entries[0].series.model
    found = []
    if model != experiment.model:
        found.append(f"the model {experiment.model}, not {model}")
    if scope.origin != (origin := experiment.origins.get(scope.split, "")):
        if scope.split == "shift":
            found.append(", not ".join(map(corruptions_text, (origin, scope.origin))))
        else:
            found.append(f"{origin} as OOD, not {scope.origin}")
    images = experiment.images[scope.split]
    if (ours := {len(comparison.pooled[entry]) for entry in entries}) != {images}:
        found.append(f"{images:,} images, not {naming.count_text(ours)}")
    settings = {
        name: value
        for name, value in experiment.settings.items()
        if any(entry.series.settings.get(name, value) != value for entry in entries)
    }
    return [*found, naming.settings_text(settings)] if settings else found
