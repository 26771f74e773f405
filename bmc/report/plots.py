"""The marks inside a panel."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bmc.report.charts import Panel
from bmc.report.looks import Look, Looks

NO_LINE: Look = {"linestyle": "none"}
_ROW = 1.6
"""Of the data's height. The rest is for the row's label."""


def curves(axes: Axes, panel: Panel, looks: Looks) -> None:
    for index, (label, (x, y)) in enumerate(panel.data.items()):
        # Markers on a few points, and on other ones for each curve, since curves often coincide.
        step = max(1, len(x) // 3)
        first = step * (2 * index + 1) // (2 * len(panel.data))
        axes.plot(x, y, markevery=(first, step), **looks[label])
    axes.set_xlim(-0.02, 1.02)
    # Percentages. Even a flat curve gets two points of room, and its ticks one decimal at most.
    low, high = axes.dataLim.intervaly
    if high - low < 2:
        middle = np.clip((low + high) / 2, 1, 99)
        axes.set_ylim(middle - 1.1, middle + 1.1)
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_formatter("{x:g}")


def reliability(axes: Axes, panel: Panel, looks: Looks) -> None:
    axes.plot([0, 1], [0, 1], color="#AAAAAA", linewidth=0.8)
    for label, (x, y) in panel.data.items():
        axes.plot(x, y, **looks[label])
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def costs(axes: Axes, panel: Panel, looks: Looks) -> None:
    """Points on a logarithmic axis. Those of equal cost are fanned out to its sides."""
    places = np.log10([x[0] for x, _ in panel.data.values()])
    step = 0.025 * (np.ptp(places) or 1)
    for index, (label, (_, y)) in enumerate(panel.data.items()):
        equals = np.flatnonzero(places == places[index])
        aside = np.searchsorted(equals, index) - (len(equals) - 1) / 2
        # Never so far that a cheaper point would pass a dearer one.
        gaps = np.abs(np.delete(places, equals) - places[index])
        width = min(6 * step, 0.7 * gaps.min(initial=np.inf))
        x = 10 ** (places[index] + aside * min(step, width / len(equals)))
        _with_intervals(axes, np.array([x]), y, looks[label] | NO_LINE)
    axes.set_xscale("log")
    axes.set_xlim(10 ** (places.min() - 5 * step), 10 ** (places.max() + 5 * step))
    if np.ptp(places) < 0.7:
        axes.xaxis.set_major_locator(MaxNLocator(5))
    elif np.ptp(places) < 1.5:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def sweep(axes: Axes, panel: Panel, looks: Looks) -> None:
    """The setting's values are evenly spaced, and the lines a little apart."""
    slot = min(0.06, 0.5 / len(panel.data))
    for index, (label, (x, y)) in enumerate(panel.data.items()):
        _with_intervals(axes, x + slot * (index - (len(panel.data) - 1) / 2), y, looks[label])
    step = 1 + sum(len(tick) + 2 for tick in panel.ticks) // 48
    axes.set_xticks(range(0, len(panel.ticks), step), panel.ticks[::step])
    axes.set_xlim(-0.5, len(panel.ticks) - 0.5)
    axes.grid(axis="x", visible=False)


def histograms(axes: Axes, panel: Panel, looks: Looks) -> None:
    """One row per series, on one scale: overlaid, they would hide each other."""
    tallest = max(heights.max() for _, heights in panel.data.values())
    floors = _rows(axes, panel, int(np.ceil(tallest / 5)) * 5)
    for floor, (label, (edges, heights)) in zip(floors, panel.data.items(), strict=True):
        axes.stairs(floor + heights, edges, baseline=floor, fill=True, color=looks[label]["color"])
    axes.set_xlim(0, edges[-1])


def boxes(axes: Axes, panel: Panel, looks: Looks) -> None:
    """Side by side at each level, or in one row per series where that would be too narrow."""
    shown = np.unique(np.concatenate([levels for levels, _ in panel.data.values()]))
    highest = max(0.01, *(quartiles.max() for _, quartiles in panel.data.values()))
    count = len(panel.data)
    if panel.has_rows:
        floors, slot = _rows(axes, panel, np.ceil(highest * 10) / 10), 0.0
    else:
        floors, slot = np.zeros(count), 0.78 / count
        axes.set_ylim(0, 1.06 * highest)
    half = min(0.38 * slot, 0.12) or 0.12
    for index, (label, (levels, quartiles)) in enumerate(panel.data.items()):
        x = np.searchsorted(shown, levels) + (index - (count - 1) / 2) * slot
        low, first, median, third, high = floors[index] + quartiles.T
        colour = looks[label]["color"]
        axes.bar(x, third - first, 2 * half, first, color=(colour, 0.25), ec=colour, lw=0.6)
        axes.vlines([*x, *x], [*low, *third], [*first, *high], color=colour, linewidth=0.6)
        axes.hlines(median, x - half, x + half, color=colour)
        axes.plot(x, median, **looks[label] | NO_LINE)
    axes.set_xticks(range(len(shown)), shown)
    axes.set_xlim(-0.5, len(shown) - 0.5)
    axes.grid(axis="x", visible=False)


def _rows(axes: Axes, panel: Panel, top: float) -> np.ndarray:
    """Divide the axes into a labelled row for each series, from 0 to `top`; return their floors."""
    floors = _ROW * top * np.arange(len(panel.data))[::-1]
    for floor, label in zip(floors, panel.data, strict=True):
        axes.text(0.01, floor + 1.1 * top, label, transform=axes.get_yaxis_transform())
        axes.axhline(floor, color="black", linewidth=0.6)
    axes.set_ylim(0, _ROW * top * len(floors))
    axes.set_yticks(np.add.outer(floors, [0, top]).ravel(), ["0", f"{top:g}"] * len(floors))
    axes.grid(axis="x", visible=False)
    return floors


def _with_intervals(axes: Axes, x: np.ndarray, estimates: np.ndarray, look: Look) -> None:
    value, low, high = estimates.T
    axes.vlines(x, low, high, color=look["color"], linewidth=0.6)
    axes.plot(x, value, **look)
