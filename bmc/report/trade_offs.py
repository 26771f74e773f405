"""Figures of quality against something that a user chooses: the cost, or a swept setting."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bmc.report import naming
from bmc.report.charts import Chart, Kind, Panel, panel_title
from bmc.report.estimates import METRICS, Estimates
from bmc.report.studies import Entry

_QUALITIES = {"clean": ("error_auroc", "ece"), "shift": ("error_auroc", "pooled_ece")}

Lines = Mapping[str, Mapping[Entry, float]]
"""By label, the entries on a line and where each stands along the x axis."""


def trade_off_charts(estimates: Estimates) -> Iterator[Chart]:
    yield from _cost_charts(estimates)
    by_method = defaultdict(list)
    for entry in estimates.study.entries:
        by_method[entry.series.method].append(entry)
    for method, entries in by_method.items():
        names = dict.fromkeys(name for entry in entries for name in entry.series.all_settings)
        for name in names:
            # A setting of the method's own score, such as α, means nothing to the further ones.
            is_of_score = any(name in entry.series.score.settings for entry in entries)
            concerned = [entry for entry in entries if entry.is_own or not is_of_score]
            yield from _sweep_chart(estimates, method, name, concerned)


def _cost_charts(estimates: Estimates) -> Iterator[Chart]:
    entries, title = estimates.study.entries, estimates.study.title
    caption = "Bars are 95% intervals."
    for name, x_label, subtitle, costs in (
        ("passes", "Passes an image", title, {e: e.passes for e in entries}),
        (
            "time",
            "Milliseconds an image",
            f"{title}; {naming.devices_text(estimates.study.devices)}",
            {e: 1000 * e.seconds for e in entries},
        ),
    ):
        points = {entry.label: {entry: cost} for entry, cost in costs.items() if cost > 0}
        if len({f"{cost:.4g}" for cost in costs.values() if cost > 0}) > 1:
            panels = _panels(estimates, "costs", x_label, points)
            subtitle += "; points of equal cost stand side by side"
            yield Chart(f"figure_cost_{name}", "Quality against cost", subtitle, panels, caption)


def _sweep_chart(
    estimates: Estimates, method: str, name: str, entries: Sequence[Entry]
) -> Iterator[Chart]:
    """One line for each score and each choice of the other settings."""
    values = {entry: entry.series.all_settings.get(name) for entry in entries}
    # A setting that follows this one, as the default hop follows the mask, starts no new line.
    left_out = {
        other
        for entry in entries
        for other in entry.series.all_settings
        if len({(str(values[e]), str(e.series.all_settings.get(other))) for e in entries})
        == len(set(map(str, values.values())))
    }
    peers = [entry.series.without(left_out) for entry in entries]
    others = [e.series for e in estimates.study.entries if e.series.method != method]
    ticks = list(dict.fromkeys(map(_tick, sorted(values.values(), key=_numbers_first))))
    lines: dict[str, dict[Entry, float]] = defaultdict(dict)
    for entry, series in zip(entries, peers, strict=True):
        alike = [peer for e, peer in zip(entries, peers, strict=True) if e.is_own == entry.is_own]
        label, _ = naming.labels(series, alike + others, None if entry.is_own else entry.score)
        lines[label][entry] = ticks.index(_tick(values[entry]))
    if swept := {label: line for label, line in lines.items() if len(set(line.values())) > 1}:
        panels = _panels(estimates, "sweep", naming.printable(naming.setting_name(name)), swept)
        yield Chart(
            f"figure_sweep_{method}_{name}",
            naming.printable(f"{naming.method_name(entries[0].series)}: sweep of {name}"),
            estimates.study.title,
            [replace(panel, ticks=ticks) for panel in panels],
            "Bars are 95% intervals. They overlap more than the paired ones in differences.csv.",
        )


def _tick(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)
    return naming.printable(text)


def _numbers_first(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, int | float) else (True, str(value))


def _panels(estimates: Estimates, kind: Kind, x_label: str, lines: Lines) -> list[Panel]:
    panels = []
    for split, metrics in _QUALITIES.items():
        for comparison in estimates.comparisons.whole(split):
            title = panel_title(comparison)
            for metric in metrics:
                data = {}
                for label, line in lines.items():
                    found = (
                        (x, estimates.interval(comparison.scope, e, metric))
                        for e, x in line.items()
                    )
                    if points := sorted((x, y) for x, y in found if y and np.isfinite(y.value)):
                        x, y = zip(*points, strict=True)
                        data[label] = np.array(x), np.array(y)
                if data:
                    panels.append(Panel(kind, x_label, METRICS[metric].heading, data, title))
                    title = ""
    return panels
