"""What each table holds. `typesetting` turns them into text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import nan

from bmc.data.strengths import LARGE
from bmc.report import naming, paper
from bmc.report.comparisons import Comparison
from bmc.report.estimates import METRICS, Estimates
from bmc.report.notes import score_notes, settings_note, too_strong
from bmc.report.studies import Entry

_CONFIDENT = ("confident_accuracy", "confident_share")
_HEADLINE = {
    "clean": ("accuracy", "ece", "brier", "error_auroc"),
    "shift": ("accuracy", "median_ece", "pooled_ece", "confident_accuracy", "error_auroc"),
    "ood": ("mean_entropy", "ood_auroc", "ood_fpr95"),
}


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    percent: bool = False
    group: str = ""
    """A heading above it and its neighbours."""
    is_cost: bool = False

    @property
    def digits(self) -> int:
        return 2 if self.percent else 3

    def rounded(self, value: float) -> float:
        """As it is printed."""
        return round(value * (100 if self.percent else 1), self.digits)


@dataclass(frozen=True)
class Cell:
    """Ours with an interval, a mean over seeds with its deviation, or a published value."""

    value: float
    low: float = nan
    high: float = nan
    sd: float = nan
    published: bool = False
    approximate: bool = False
    best: bool = False


@dataclass(frozen=True)
class Row:
    label: str
    n: str
    cells: dict[Column, Cell]


@dataclass
class Table:
    name: str
    title: str
    split: str
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    order: list[Column] = field(default_factory=list)
    signed: bool = False
    wide: bool = False
    """It spans a page, and its notes give the numbers of images."""

    @property
    def columns(self) -> list[Column]:
        return [column for column in self.order if any(column in row.cells for row in self.rows)]


def study_tables(estimates: Estimates) -> Iterator[Table]:
    comparisons = estimates.comparisons
    experiments = paper.experiments_of(estimates.study)
    experiment = experiments[-1] if experiments else None

    def table(name: str, subject: str, comparison: Comparison, *metrics: str) -> Table:
        columns = [(comparison, metric, _column(metric)) for metric in metrics]
        return _table(estimates, experiment, name, subject, comparison, columns)

    for clean in comparisons.whole("clean"):
        columns = [(clean, name, _column(name)) for name in ("accuracy", "ece", "brier", "nll")]
        for one in experiments:
            number = one.numbers["table"]
            name, subject = f"table_{number:02}_clean", f"Table {number}. Metrics"
            yield _table(estimates, one, name, subject, clean, columns, own_scores=True)
        if not experiments:
            yield _table(estimates, None, "table_clean", "Metrics", clean, columns)
        yield table("table_errors", "Error detection", clean, "error_auroc", "aurc", *_CONFIDENT)

    for shift in comparisons.whole("shift"):
        origin, levels = shift.scope.origin, comparisons.levels(shift.scope.origin)
        rest = ("pooled_ece", "error_auroc", "aurc", *_CONFIDENT)
        yield table(f"table_shift_{origin}", "Metrics", shift, "accuracy", "median_ece", *rest)
        columns = [
            (c, "median_ece", Column(f"level_{c.scope.severity}", f"Level {c.scope.severity}"))
            for c in levels
        ]
        name = f"table_median_ece_{origin}"
        by_level = _table(estimates, experiment, name, "Median ECE by level", shift, columns)
        samples = [f"Level {level.scope.severity}: {level.sample}." for level in levels]
        is_even = len({level.sample for level in levels}) == 1
        by_level.notes[:0] = [f"Each level: {levels[0].sample}."] if is_even else samples
        yield by_level

    for ood in comparisons.whole("ood"):
        detection = ("ood_auroc", "ood_fpr95", "ood_auroc_entropy")
        name, entropies = f"table_ood_{ood.scope.origin}", ("peak_entropy", "mean_entropy")
        outliers = table(name, "Entropy and detection", ood, *entropies, *detection)
        outliers.notes += [
            f"The positives of AUROC and FPR95 are the clean images ({clean.sample})."
            for clean in comparisons.whole("clean")
        ]
        yield outliers


def difference_tables(estimates: Estimates) -> Iterator[Table]:
    pairs = [
        (entry, baseline)
        for entry, baseline in estimates.pairs()
        if _is_plain_softmax(baseline) and not _is_plain_softmax(entry)
    ]
    for split, metrics in _HEADLINE.items():
        for comparison in estimates.comparisons.whole(split):
            scope = comparison.scope
            title = _title(estimates, "Paired differences from vanilla", comparison)
            table = Table(f"table_differences_{scope}".replace("-", "_"), title, split, signed=True)
            table.order = [_column(metric) for metric in metrics]
            for entry, baseline in pairs:
                cells = {
                    _column(metric): Cell(*found)
                    for metric in metrics
                    if (found := estimates.difference(scope, entry, baseline, metric))
                }
                if cells:
                    label = f"{entry.label} − {baseline.label}"
                    table.rows.append(Row(label, f"{len(comparison.pooled[entry]):,}", cells))
            table.notes += [method_note(estimates), *_strength_notes(comparison)]
            yield table


def _table(
    estimates: Estimates,
    experiment: paper.Experiment | None,
    name: str,
    subject: str,
    whole: Comparison,
    columns: Sequence[tuple[Comparison, str, Column]],
    own_scores: bool = False,
) -> Table:
    table = Table(name, _title(estimates, subject, whole), whole.scope.split)
    entries = [
        entry
        for entry in whole.by_set
        if not (experiment and entry.series.method in experiment.left_out)
        and (entry.is_own or not own_scores)
        and any(metric in estimates.resampled[c.scope].get(entry, ()) for c, metric, _ in columns)
    ]
    used = {comparison.scope: comparison.pooled for comparison, _, _ in columns}.values()
    images = {entry: sum(len(pooled.get(entry, ())) for pooled in used) for entry in entries}
    rows = {entry: Row(entry.label, f"{images[entry]:,}", {}) for entry in entries}
    means = {
        label: Row(
            f"{label}, mean of {len(group)} seeds",
            naming.count_text(images[entry] for entry in group),
            {},
        )
        for label, group in estimates.repeated(whole.scope).items()
        if group[0] in rows
    }
    notes = [method_note(estimates), settings_note(entries), *score_notes(entries)]
    notes += _strength_notes(whole)
    for comparison, metric, column in columns:
        table.order.append(column)
        for entry, row in rows.items():
            if found := estimates.interval(comparison.scope, entry, metric):
                row.cells[column] = Cell(*found)
        for label, row in means.items():
            mean, sd, _ = estimates.across_seeds(comparison.scope, label, metric)
            row.cells[column] = Cell(mean, sd=sd)
        if experiment:
            notes += _add_published(table, rows, experiment, comparison, metric)
    if means:
        notes.append("± is the sample standard deviation over seeds.")
    table.rows, table.notes = [*rows.values(), *means.values()], list(dict.fromkeys(notes))
    return table


def _add_published(
    table: Table,
    rows: dict[Entry, Row],
    experiment: paper.Experiment,
    comparison: Comparison,
    metric: str,
) -> list[str]:
    """Put the paper's values beside the table's last column; return the notes that they need."""
    values = paper.published(experiment, comparison.scope, metric)
    entries = [e for e in rows if e in comparison.by_set and e.is_own and e.series.method in values]
    ours, notes = table.order[-1], []
    column = Column(f"{ours.key}_paper", "Paper", ours.percent)
    for entry in entries:
        approximate = entry.series.method in experiment.read_off_plots
        value = values[entry.series.method]
        rows[entry].cells[column] = Cell(value, published=True, approximate=approximate)
        if approximate:
            notes.append("≈ marks values read off Ovadia et al.'s plots of other networks.")
    if entries:
        table.order.append(column)
        if departures := paper.departures(experiment, comparison, entries):
            text = f"Not like for like: the paper used {'; '.join(departures)}."
            notes.append(naming.printable(text))
    return notes


def _is_plain_softmax(entry: Entry) -> bool:
    return entry.series.method == "vanilla" and entry.is_own


def _column(metric: str) -> Column:
    return Column(metric, METRICS[metric].heading, METRICS[metric].percent)


def _title(estimates: Estimates, subject: str, comparison: Comparison) -> str:
    return f"{subject}: {estimates.study.title}; {naming.scope_title(comparison.scope)}"


def _strength_notes(comparison: Comparison) -> list[str]:
    is_large = (comparison.scope.split, comparison.scope.origin) == ("shift", LARGE)
    return too_strong(list(comparison.by_set)) if is_large else []


def method_note(estimates: Estimates) -> str:
    intervals = f"95% intervals from {estimates.resamples:,} resamples of source images. "
    return (
        "n counts the images that the methods share. "
        f"{intervals if estimates.resamples else ''}ECE has {estimates.bins} bins."
    )
