"""What each figure shows, as plain data. `drawing` turns them into pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bmc import metrics
from bmc.report import naming, paper
from bmc.report.comparisons import Comparison
from bmc.report.estimates import ENTROPY_BINS, Estimates, entropy_range
from bmc.report.studies import Images

# An accuracy over fewer images than these is noise, and is not drawn.
FEWEST_KEPT, FEWEST_IN_BIN = 10, 5
THRESHOLDS = np.arange(100) / 100
COVERAGES = np.arange(1, 201) / 200

MOST_BOXES_ABREAST = 25

Curve = tuple[np.ndarray, np.ndarray]
Kind = Literal["curves", "reliability", "histograms", "boxes", "costs", "sweep"]


@dataclass(frozen=True)
class Panel:
    kind: Kind
    x_label: str
    y_label: str
    data: dict[str, Curve]
    """By label: x and y; a histogram's edges and heights; levels and their [5] quartiles and
    extremes; or, for costs and sweeps, x and [3] estimates with their bounds."""
    title: str = ""
    ticks: Sequence[str] = ()
    """Of a sweep, whose x are places in this list."""

    @property
    def has_rows(self) -> bool:
        """Whether each series gets a labelled row of its own, in place of a legend."""
        boxes = sum(len(levels) for levels, _ in self.data.values())
        return self.kind == "histograms" or (self.kind == "boxes" and boxes > MOST_BOXES_ABREAST)


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    subtitle: str
    panels: list[Panel]
    caption: str
    """For the page. Whatever a picture needs when it stands alone is in its titles."""
    split: str = ""
    """Empty if it spans several."""

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for panel in self.panels for label in panel.data))


def study_charts(estimates: Estimates) -> Iterator[Chart]:
    comparisons = estimates.comparisons
    kinds = [
        *(("accuracy_clean", c, _accuracy) for c in comparisons.whole("clean")),
        *(("accuracy_blur", c, _accuracy) for c in comparisons.blurred()),
        *(("ece_shift", c, _ece_boxes) for c in comparisons.whole("shift")),
        *(("entropy_ood", c, _entropy) for c in comparisons.whole("ood")),
    ]
    charts = [
        (kind, make(estimates, c, f"{kind}_{c.scope.origin}".rstrip("_")))
        for kind, c, make in kinds
    ]
    experiments = paper.experiments_of(estimates.study)
    for experiment in experiments:
        yield from (_numbered(estimates, chart, kind, experiment) for kind, chart in charts)
    if not experiments:
        yield from (replace(chart, name=f"figure_{chart.name}") for _, chart in charts)
    if labelled := [*comparisons.whole("clean"), *comparisons.whole("shift")]:
        yield _reliability(estimates, labelled)
        yield _risk_coverage(estimates, labelled)


def _numbered(estimates: Estimates, chart: Chart, kind: str, experiment: paper.Experiment) -> Chart:
    """As in the paper: each method under its own score."""
    entries = estimates.study.entries
    kept = {e.label for e in entries if e.is_own and e.series.method not in experiment.left_out}
    panels = [
        replace(panel, data={label: v for label, v in panel.data.items() if label in kept})
        for panel in chart.panels
    ]
    if number := experiment.numbers.get(kind):
        name, title = f"figure_{number:02}_{chart.name}", f"Figure {number}. {chart.title}"
        return replace(chart, name=name, title=title, panels=panels)
    return replace(chart, name=f"figure_{chart.name}", panels=panels)


def _each(comparison: Comparison, curve: Callable[[Images], Curve]) -> dict[str, Curve]:
    """For the scores that are probabilities."""
    return {
        e.label: curve(images) for e, images in comparison.pooled.items() if e.score.probability
    }


def panel_title(comparison: Comparison) -> str:
    title = naming.scope_title(comparison.scope)
    return title + ("\n" if comparison.scope.split == "shift" else "; ") + comparison.sample


def _subtitle(estimates: Estimates, comparison: Comparison) -> str:
    return f"{estimates.study.title}; {naming.scope_title(comparison.scope)}; {comparison.sample}"


def _enough(counts: np.ndarray, fewest: int = FEWEST_KEPT) -> np.ndarray:
    return counts >= min(fewest, counts.max())


def _accuracy(estimates: Estimates, comparison: Comparison, name: str) -> Chart:
    def kept(images: Images) -> np.ndarray:
        return (images.confidence >= THRESHOLDS[:, None]).sum(1)

    def accuracy(images: Images) -> Curve:
        thresholds = THRESHOLDS[_enough(kept(images))]
        values = [metrics.accuracy_above(images.confidence, images.correct, t) for t in thresholds]
        return thresholds, 100 * np.array(values)

    def share(images: Images) -> Curve:
        return THRESHOLDS, 100 * kept(images) / len(images)

    x_label = "Confidence threshold τ"
    panels = [
        Panel("curves", x_label, "Accuracy at ≥ τ (%)", _each(comparison, accuracy)),
        Panel("curves", x_label, "Images at ≥ τ (%)", _each(comparison, share)),
    ]
    subtitle = f"{_subtitle(estimates, comparison)}; accuracy needs {FEWEST_KEPT} images"
    caption = (
        f"An accuracy curve ends where fewer than {FEWEST_KEPT} images remain. A method can lead "
        "in the upper panel just by keeping fewer images; the risk-coverage figure evens that out."
    )
    title = "Accuracy against confidence"
    return Chart(name, title, subtitle, panels, caption, comparison.scope.split)


def _ece_boxes(estimates: Estimates, comparison: Comparison, name: str) -> Chart:
    levels = estimates.comparisons.levels(comparison.scope.origin)

    def quartiles(sets: list[Images]) -> np.ndarray:
        eces = [metrics.ece(one.confidence, one.correct, estimates.bins) for one in sets]
        return np.percentile(eces, [0, 25, 50, 75, 100])

    data = {}
    for entry in estimates.study.entries:
        own = [level for level in levels if entry in level.by_set]
        if own and entry.score.probability:
            severities = np.array([level.scope.severity for level in own])
            boxes = [quartiles(level.by_set[entry]) for level in own]
            data[entry.label] = severities, np.array(boxes)
    sets = [sets for level in levels for sets in level.by_set.values()]
    subtitle = (
        f"{estimates.study.title}; {naming.scope_title(comparison.scope)}; "
        f"types per box: {naming.count_text(map(len, sets))}; "
        f"n = {naming.count_text(len(one) for box in sets for one in box)} per type and level"
    )
    panel = Panel("boxes", "Corruption level", f"ECE ({estimates.bins} bins)", data)
    caption = "Boxes span the quartiles over corruption types; whiskers reach the extremes."
    return Chart(name, "ECE under shift", subtitle, [panel], caption, "shift")


def _entropy(estimates: Estimates, comparison: Comparison, name: str) -> Chart:
    top = entropy_range(comparison)

    def histogram(images: Images) -> Curve:
        bins = metrics.bin_index(images.entropy, ENTROPY_BINS, top)
        shares = 100 * np.bincount(bins, minlength=ENTROPY_BINS) / len(images)
        return np.linspace(0, top, ENTROPY_BINS + 1), shares

    # Most further scores share their method's distribution, and would repeat its row.
    data = {
        entry.label: histogram(images)
        for entry, images in comparison.pooled.items()
        if entry.is_own or entry.score.distribution
    }
    panel = Panel("histograms", "Entropy (nats)", "Images (%)", data)
    caption = f"{ENTROPY_BINS} bins, the same for every row. Higher entropy is better."
    subtitle = _subtitle(estimates, comparison)
    return Chart(name, "Entropy on OOD images", subtitle, [panel], caption, "ood")


def _reliability(estimates: Estimates, comparisons: list[Comparison]) -> Chart:
    def curve(images: Images) -> Curve:
        confidence, accuracy, counts = metrics.reliability(
            images.confidence, images.correct, estimates.bins
        )
        drawn = _enough(counts, FEWEST_IN_BIN)
        return confidence[drawn], accuracy[drawn]

    panels = [
        Panel("reliability", "Mean confidence", "Accuracy", _each(c, curve), panel_title(c))
        for c in comparisons
    ]
    subtitle = f"{estimates.study.title}; {estimates.bins} bins"
    caption = (
        "Below the diagonal a method is overconfident. "
        f"Bins with fewer than {FEWEST_IN_BIN} images are not drawn."
    )
    return Chart("figure_reliability", "Reliability", subtitle, panels, caption)


def _risk_coverage(estimates: Estimates, comparisons: list[Comparison]) -> Chart:
    def curve(images: Images) -> Curve:
        coverage, risk = metrics.risk_coverage(images.confidence, images.correct)
        points = np.unique(np.searchsorted(coverage, COVERAGES))
        points = points[_enough(np.rint(coverage[points] * len(images)))]
        return coverage[points], 100 * risk[points]

    panels = [
        Panel(
            "curves",
            "Coverage",
            "Risk (% errors)",
            {entry.label: curve(images) for entry, images in c.pooled.items()},
            panel_title(c),
        )
        for c in comparisons
    ]
    caption = "Coverage is the share of images kept, most confident first. Lower is better."
    return Chart(
        "figure_risk_coverage", "Risk and coverage", estimates.study.title, panels, caption
    )
